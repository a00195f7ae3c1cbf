"""Settings that exist for an agent's components, but that its other settings make ineffective."""

from collections.abc import Sequence

from pgjax.algorithms.advantages import RewardToGo
from pgjax.algorithms.presets import get_default_settings
from pgjax.algorithms.update_rule import PolicyGradient
from pgjax.component import Component
from pgjax.config.settings import find_setting_key
from pgjax.errors import SettingError
from pgjax.networks.torsos import GRU, MLP
from pgjax.training.agent import Agent
from pgjax.types import Settings


def find_ineffective_settings(agent: Agent) -> dict[str, str]:
    """From each setting that cannot change a run of `agent` to the reason."""
    reasons: dict[str, str] = {}
    advantage, critic, update = agent.advantage, agent.critic, agent.update
    if not advantage.bootstraps:
        names = ("critic.lstd", "critic.solved", "critic.ridge", "stagger_resets", "time_limit")
        reasons |= dict.fromkeys(names, f"advantage={advantage.kind} uses complete episodes")
    elif critic and critic.lstd and not critic.solved:
        reasons["critic.ridge"] = "critic.solved=0 refits no weights"
    if (
        isinstance(advantage, RewardToGo)
        and not advantage.discounted
        and advantage.weight == "none"
    ):
        reasons["gamma"] = "advantage.discounted is false and advantage.weight is none"
    if isinstance(update, PolicyGradient) and not update.entropy_bonus:
        reasons["update.entropy_schedule"] = "update.entropy_bonus is 0"
    if type(agent.policy) in (MLP, GRU) and not (agent.policy.hidden or (critic and critic.hidden)):
        reasons["policy.activation"] = "there is no hidden layer"
    return reasons


def check_settings_have_effect(agents: Sequence[Agent], overrides: Settings) -> None:
    """Raise `SettingError` for a setting that is changed, but affects none of `agents`.

    A setting at its default is accepted, since a config file may list every setting.
    """
    all_reasons = list(map(find_ineffective_settings, agents))
    for name, reason in all_reasons[0].items():
        is_ineffective = name in overrides and all(name in reasons for reasons in all_reasons)
        if is_ineffective and any(_differs_from_default(agent, name) for agent in agents):
            raise SettingError(find_setting_key(overrides, name), f"has no effect, as {reason}")


def _differs_from_default(agent: Agent, name: str) -> bool:
    owner_name, _, field_name = name.rpartition(".")
    owner: Component | None = getattr(agent, owner_name) if owner_name else agent
    if owner is None:
        return False
    defaults = get_default_settings(agent.algo, agent.env, type(agent.update))
    return getattr(owner, field_name) != defaults.get(name, getattr(type(owner), field_name))

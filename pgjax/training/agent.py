"""The agent: every setting of a run, as one pytree."""

import dataclasses
from typing import Literal

from pgjax.algorithms.advantages import Advantage
from pgjax.algorithms.critic import Critic
from pgjax.algorithms.reward_shaping import Reward
from pgjax.algorithms.second_order import NaturalGradient
from pgjax.algorithms.solvers.base import Solver
from pgjax.algorithms.solvers.fisher_operator import FisherSpec
from pgjax.algorithms.update_rule import UpdateRule
from pgjax.component import Component, derived_field, setting
from pgjax.envs.base import MAX_DEFAULT_HORIZON, Environment
from pgjax.networks.action_distributions import ActionDistribution, Noise
from pgjax.networks.encoder import Encoder, find_input_leaves, find_mask_leaves
from pgjax.networks.heads import ActionHead, CategoricalHead, ContinuousHead
from pgjax.networks.model import Model
from pgjax.networks.policy import Policy
from pgjax.networks.torsos import MLP, Network


class EvaluationConfig(Component):
    """How a policy is evaluated."""

    episodes: int = setting(32, "complete episodes in each evaluation", least=1, most=100_000)
    greedy: bool = setting(False, "take the most probable action instead of sampling")


class LogConfig(Component):
    """What is logged in addition to the standard metrics."""

    info: tuple[str, ...] = setting(
        (), "entries of the environment's info, logged as each episode's last value and its sum"
    )


@dataclasses.dataclass(frozen=True)
class ExplicitSettings:
    """The names of the settings that the user set, which a sweep keeps at every point.

    All instances are equal, so agents that differ only in these names can be stacked.
    """

    names: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)


class Agent(Component):
    """Every setting of a run. Build one with `make_agent`.

    It is a pytree whose numbers are leaves, so `vmap` can sweep over them.

    Attributes:
        algo: the preset's name.
        episode_capacity: the steps of a complete episode that a batch has room for, if the runner
            has made that less than `horizon`.
        env: the environment.
        policy: the policy's torso. The critic's torso has the same class.
        distribution: of continuous actions; None for discrete ones.
        noise: its standard deviation, if it has one.
        reward: the reward shaping.
        advantage: the advantage estimator.
        critic: the value function, if the advantage estimator uses one.
        update: the update rule.
        eval: how the policy is evaluated.
        log: what is logged.
    """

    algo: str = derived_field(static=True)
    explicit_settings: ExplicitSettings = derived_field(static=True)
    episode_capacity: int | None = derived_field(static=True, default=None)
    env: Environment = derived_field(static=False)
    policy: Network
    distribution: ActionDistribution | None
    noise: Noise | None
    reward: Reward
    advantage: Advantage
    critic: Critic | None
    update: UpdateRule
    eval: EvaluationConfig
    log: LogConfig

    steps: float = setting(1e5, "budget of environment steps for each run", least=1, most=1e15)
    gamma: float = setting(0.99, "discount factor", least=0, most=1)
    num_envs: int = setting(16, "number of parallel environments", least=1, most=2**20)
    rollout_length: int = setting(
        128,
        "steps of each environment per update; with complete episodes, the last is then finished",
        least=1,
        most=2**20,
    )
    horizon: int = setting(
        MAX_DEFAULT_HORIZON,
        "maximum episode length, by default the environment's time limit; with complete episodes, "
        "each value compiles again",
        least=1,
        most=2**30,
        static=False,
    )
    time_limit: Literal["bootstrap", "end"] = setting(
        "bootstrap", "whether the time limit is a truncation, which is bootstrapped, or terminal"
    )
    stagger_resets: bool = setting(
        True, "truncate the first episodes at different lengths, so that they lose synchrony"
    )
    non_finite: Literal["fail", "end_episode"] = setting(
        "fail", "what a NaN or an infinity in an observation or a reward does to the run"
    )
    mask_actions: bool = setting(
        True, "apply an observation's entry action_mask or legal_action_mask to discrete actions"
    )
    normalise_obs: bool = setting(
        True, "normalise observations by their running mean and standard deviation"
    )
    normaliser: Literal["robust", "standard"] = setting(
        "robust",
        "robust ignores outliers and constant features, and limits how far it moves the policy",
        only_if=("normalise_obs", True),
    )
    obs_clip: float = setting(
        10.0,
        "clips normalised observations to this magnitude; 0 disables clipping",
        least=0,
        only_if=("normalise_obs", True),
    )

    def __repr__(self) -> str:
        components = ("policy", "advantage", "update")
        fields = {
            "algo": self.algo,
            "env": getattr(self.env, "source", self.env),
            **{name: getattr(self, name) for name in (*components, "steps", "gamma", "num_envs")},
            "rollout_length": self.rollout_length,
        }
        return f"Agent({', '.join(f'{name}={value!r}' for name, value in fields.items())})"

    def get_static_names(self) -> tuple[str, ...]:
        # With complete episodes, the horizon sets the shape of the batch. In a pytree prefix,
        # `advantage` may be any leaf.
        uses_complete_episodes = not getattr(self.advantage, "bootstraps", True)
        return super().get_static_names() + (("horizon",) if uses_complete_episodes else ())

    @property
    def max_batch_length(self) -> int:
        """An upper bound on each environment's steps in one update."""
        if self.advantage.bootstraps:
            return self.rollout_length
        return self.rollout_length + (self.episode_capacity or self.horizon)

    @property
    def has_robust_normaliser(self) -> bool:
        return self.normalise_obs and self.normaliser == "robust"

    @property
    def mask_indices(self) -> tuple[int, ...]:
        """The indices of the observation's leaves that mask actions."""
        specs = self.env.observation_spec, self.env.action_spec
        return find_mask_leaves(*specs) if self.mask_actions else ()

    def get_fisher_system(self) -> tuple[Solver, FisherSpec] | None:
        """The update rule's solver and the system that it solves, if the rule has them."""
        if not isinstance(self.update, NaturalGradient):
            return None
        row_length = self.max_batch_length if self.policy.memory_size else 1
        row_count = self.num_envs * self.max_batch_length // row_length
        spec = self.update.get_fisher_spec(self.build_policy(), row_count, row_length)
        return self.update.solver, spec

    def build_env(self) -> Environment:
        """`env`, with the settings of this agent that change how it steps."""
        resets_non_finite = self.non_finite == "end_episode"
        return dataclasses.replace(
            self.env, info_keys=self.log.info, resets_non_finite=resets_non_finite
        )

    def build_policy(self) -> Policy:
        """The policy for this agent's network and environment."""
        head: ActionHead = CategoricalHead(self.env.action_spec)
        if self.distribution:
            head = ContinuousHead(self.env.action_spec, self.distribution, self.noise)
        return Policy(self.policy, head, self.build_policy_encoder(), self.mask_indices)

    def build_policy_encoder(self) -> Encoder:
        return self._build_encoder("policy.obs_key", self.policy.obs_key)

    def build_critic_encoder(self) -> Encoder:
        """The value network's encoder. The agent must have a critic."""
        assert self.critic is not None
        return self._build_encoder("critic.obs_key", self.critic.obs_key)

    def build_critic_model(self) -> Model:
        """The value network. The agent must have a critic."""
        assert self.critic is not None
        encoder = self.build_critic_encoder()
        # A privileged critic may read a vector while the policy reads images.
        is_same_class = encoder.takes_grid == self.policy.takes_grid
        network = self.policy if is_same_class and not self.policy.scores_actions else MLP()
        network = dataclasses.replace(network, hidden=self.critic.hidden)
        return Model(network, encoder.shape, output_size=1)

    def _build_encoder(self, setting_name: str, keys: tuple[str, ...]) -> Encoder:
        spec = self.env.observation_spec
        indices = find_input_leaves(spec, setting_name, keys, self.mask_indices)
        takes_grid = self.policy.takes_grid and spec.select(indices).grid_shape is not None
        return Encoder(spec, indices, takes_grid, self.obs_clip if self.normalise_obs else None)

"""From a user's overrides to a `ResolvedConfig` and its agent. Fields define the settings."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping

import jax

from pgjax.algorithms.presets import PRESETS, get_default_settings
from pgjax.algorithms.update_rule import UpdateRule
from pgjax.component import Component, get_field_specs, get_registered_kinds
from pgjax.config.applicability import check_settings_have_effect
from pgjax.config.resolved_config import ResolvedConfig, build_component, get_component_values
from pgjax.config.run_options import OPTION_FIELDS
from pgjax.config.settings import find_setting_key, flatten_settings
from pgjax.config.validation import convert_value
from pgjax.envs.base import Environment
from pgjax.envs.registry import make_env
from pgjax.envs.validation import report_trace_errors
from pgjax.errors import InputError, SettingError, find_closest_name, get_location, match_name
from pgjax.importing import import_object
from pgjax.networks.encoder import check_mask_shape
from pgjax.training.agent import Agent
from pgjax.types import Annotation, Settings, SettingValue

type StoredDefaults = Callable[[str, Environment], Settings]  # for an algorithm and an environment


def make_agent(
    algo: str = "npg",
    env: object = "CartPole-v1",
    settings: Mapping[str, SettingValue] | None = None,
) -> Agent:
    """Build an agent.

    Args:
        algo: `reinforce`, `npg`, `trpo`, `a2c` or `ppo`.
        env: a gymnax id, a prefixed id such as `gymnasium/Hopper-v5` or `brax/ant`,
            `my_module:MyEnv`, or an environment class or object.
        settings: overrides of the algorithm's defaults, such as `{"gamma": 0.98}`.

    Returns:
        The agent, for `train`, or for `init` and `train_step`.

    Raises:
        InputError: if a setting is unknown, does not apply, or is out of range.
    """
    overrides = {"algo": algo, "env": env} | flatten_settings(settings)
    config = resolve_config(overrides)
    check_unknown_settings(overrides, config.setting_names)
    check_settings_have_effect([config.agent], overrides)
    return config.agent


def resolve_config(
    overrides: Settings, stored_defaults: StoredDefaults | None = None
) -> ResolvedConfig:
    """Apply `overrides` to the defaults. Entries that do not apply are ignored.

    `stored_defaults`, from a run directory, replace this release's defaults.
    """
    if jax.enable_x64.value:
        raise InputError("pgjax and gymnax train in float32; turn jax_enable_x64 off")
    algo_name, source = (
        _get_single_value(overrides, name, default)
        for name, default in (("algo", "npg"), ("env", "CartPole-v1"))
    )
    with _add_location(find_setting_key(overrides, "algo")):
        algo = match_name(algo_name, PRESETS, "algorithm")
    with _add_location(find_setting_key(overrides, "env")):
        env = make_env(source, functools.partial(_read_env_overrides, overrides))

    rule = overrides.get("update", PRESETS[algo]["update"])
    rule_class = _find_component_class(find_setting_key(overrides, "update"), rule, UpdateRule)
    stored = stored_defaults(algo, env) if stored_defaults else {}
    resolver = _Resolver(overrides, get_default_settings(algo, env, rule_class) | stored)
    resolver.resolve_field(Agent, "advantage")
    values, excluded = resolver.values, {"advantage", "distribution"}
    advantage = build_component(values["advantage"], values, "advantage.")
    if not advantage.bootstraps and advantage.baseline != "critic":
        excluded.add("critic")
    if not env.action_spec.is_discrete:
        resolver.resolve_field(Agent, "distribution")
    if env.action_spec.is_discrete or not values["distribution"].uses_noise:
        excluded.add("noise")
    resolver.resolve_fields(Agent, excluded=excluded)
    config = ResolvedConfig(algo, env, values, frozenset(overrides))
    _check_agent(config.agent)
    return config


def check_unknown_settings(names: Iterable[str], known_names: set[str]) -> None:
    """Raise `SettingError` for the first of `names` that is not known, with a suggestion."""
    for name in names:
        if name in known_names:
            continue
        if name in OPTION_FIELDS or name.startswith("sweep."):
            raise SettingError(name, "belongs to pgjax.train, not to one agent")
        problem = "does not apply here" if name in _list_all_settings() else "is not a setting"
        suggestion = find_closest_name(name, sorted(known_names))
        raise SettingError(name, f"{problem}; did you mean {suggestion}?")


def get_overrides(config: ResolvedConfig, required_names: Container[str]) -> Settings:
    """Overrides that resolve to `config`: `algo`, `env`, `required_names` and all non-defaults."""
    settings = config.get_settings(required_names)
    overrides = {k: v for k, v in settings.items() if k in required_names or k in ("algo", "env")}
    for _ in range(2):  # an override such as `update` or a time limit changes other defaults
        resolved = resolve_config(overrides).get_settings()
        overrides |= {key: value for key, value in settings.items() if resolved.get(key) != value}
    return overrides


class _Resolver:
    """Fills `values` from the overrides, else from the defaults, else from the fields."""

    def __init__(self, overrides: Settings, defaults: Settings) -> None:
        self.overrides, self.defaults = overrides, dict(defaults)
        self.values: Settings = {}

    def resolve_fields(
        self, cls: type[Component], prefix: str = "", excluded: Container[str] = ()
    ) -> None:
        for name, (_, metadata) in get_field_specs(cls).items():
            applies = metadata.is_applicable(lambda other: self.values[prefix + other.lower()])
            if applies and name not in excluded and not metadata.is_derived:
                self.resolve_field(cls, name, prefix)

    def resolve_field(self, cls: type[Component], name: str, prefix: str = "") -> None:
        spec = get_field_specs(cls)[name]
        key = find_setting_key(self.overrides, f"{prefix}{name.lower()}")
        default = self.defaults.get(key, getattr(cls, name, spec.component_type))
        value = self.overrides.get(key, default)
        if spec.component_type is None:
            is_unset = value is None and key not in self.overrides
            self.values[str(key)] = None if is_unset else convert_value(key, value, *spec)
            return
        if isinstance(value, Component):  # an instance gives a class, and defaults for its fields
            self.defaults |= get_component_values(value, f"{key}.")
        self.values[str(key)] = _find_component_class(key, value, spec.component_type)
        self.resolve_fields(self.values[key], f"{key}.")


def _find_component_class[C: Component](key: str, value: object, base: type[C]) -> type[C]:
    if value is None or value == "":
        raise SettingError(key, "has no value")
    if isinstance(value, Component):
        value = type(value)
    elif isinstance(value, str):
        name, kinds = value.strip(), get_registered_kinds(base)
        short_kinds = {kind.lower(): cls for kind, cls in kinds.items() if ":" not in kind}
        if ":" in name:
            value = kinds.get(name) or import_object(name)
        elif name.lower() in short_kinds:
            value = short_kinds[name.lower()]
        elif short_kinds:
            suggestion = find_closest_name(value, short_kinds)
            raise SettingError(key, f"has no kind {value!r}; did you mean {suggestion!r}?")
    if not (inspect.isclass(value) and issubclass(value, base)):
        raise SettingError(key, f"must be a subclass of pgjax.{base.__name__}, not {value!r}")
    return value


def _read_env_overrides(overrides: Settings, types: Mapping[str, Annotation] | None) -> Settings:
    """The `env.*` entries of `overrides` that `types` has, in its spelling of their names."""
    if types is None:
        types = {key.removeprefix("env."): object for key in overrides if key.startswith("env.")}
    names = {f"env.{name.lower()}": name for name in types}
    for name in types:
        if (key := f"env.{name.lower()}") in overrides and names[key] != name:
            problem = f"could be {name} or {names[key]}, as settings ignore case; rename one"
            raise SettingError(key, problem)
    return {
        names[key]: convert_value(key, value, types[names[key]])
        for key, value in overrides.items()
        if key in names
    }


def _check_agent(agent: Agent) -> None:
    """Check the constraints between several settings."""
    agent.env.select_info(agent.log.info)
    if agent.non_finite == "end_episode" and not agent.advantage.bootstraps:
        problem = "needs an advantage that bootstraps; otherwise diverging would avoid later costs"
        raise SettingError("non_finite", f"end_episode {problem}")
    if "return" in agent.log.info:
        raise SettingError("log.info", "cannot name 'return', as train_return is a standard column")
    observation_spec, action_spec = agent.env.observation_spec, agent.env.action_spec
    if agent.mask_indices:
        check_mask_shape(observation_spec.select(agent.mask_indices), action_spec)
    if agent.distribution and agent.distribution.needs_bounds and not action_spec.is_bounded:
        raise SettingError("distribution", f"{agent.distribution.kind} needs finite action bounds")
    if agent.critic:
        agent.build_critic_encoder()  # checks `critic.obs_key`
    encoder = agent.build_policy_encoder()
    if agent.policy.takes_grid and not encoder.takes_grid:
        shapes = " and ".join(map(str, observation_spec.select(encoder.indices).shapes))
        problem = f"{agent.policy.kind} needs a grid or frames, not observations {shapes}"
        raise SettingError("policy", problem)
    if agent.horizon > (limit := agent.env.time_limit or agent.horizon):
        setting = agent.env.time_limit_setting
        remedy = f"raise {setting} instead" if setting else "raise that in its code instead"
        raise SettingError("horizon", f"exceeds the environment's own limit of {limit:,}; {remedy}")
    if agent.num_envs * agent.max_batch_length >= 2**30:
        problem = f"times a batch's length ({agent.max_batch_length:,}) must be below 2^30"
        raise SettingError("num_envs", problem)
    _check_policy(agent)
    if system := agent.get_fisher_system():
        solver, spec = system
        solver.check_system(spec)


def _check_policy(agent: Agent) -> None:
    network = agent.policy
    problem = f"{network.kind} scores actions, so it needs"
    if network.scores_actions and (not agent.env.action_spec.is_discrete or network.memory_size):
        raise SettingError("policy", f"{problem} discrete actions and no recurrent state")
    with report_trace_errors(f"policy={network.kind}"):
        model = agent.build_policy().model
    if network.scores_actions and math.prod(model.feature_shape[:-1]) != model.output_size:
        shapes = f"({model.output_size}, F) for each row, not {model.feature_shape}"
        raise SettingError("policy", f"{problem} features {shapes}")


def _get_single_value(overrides: Settings, name: str, default: str) -> SettingValue:
    value = overrides.get(name, default)
    if value is None or isinstance(value, list) or (isinstance(value, str) and not value.strip()):
        key = find_setting_key(overrides, name)
        raise SettingError(key, "needs one value; to try several, sweep it")
    return value.strip() if isinstance(value, str) else value


@contextlib.contextmanager
def _add_location(key: str) -> Iterator[None]:
    """Prefix an `InputError` with the location of `key`, unless it names a setting of its own."""
    try:
        yield
    except SettingError:
        raise
    except InputError as error:
        raise InputError(f"{get_location(key)}{error}") from error.__cause__


def _list_all_settings(cls: type[Component] = Agent, prefix: str = "") -> set[str]:
    """The settings of `cls`, with those of every component class that has been defined."""
    names = set()
    for name, spec in get_field_specs(cls).items():
        if spec.metadata.is_derived:
            continue
        names.add(prefix + name)
        # A user's component may contain one of its own base class, so the depth is limited.
        if spec.component_type and prefix.count(".") < 2:
            for member in get_registered_kinds(spec.component_type).values():
                names |= _list_all_settings(member, f"{prefix}{name}.")
    return names

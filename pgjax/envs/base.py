"""The batched environment interface that the rollout, the runner and each back end share."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from pgjax.component import Component, derived_field
from pgjax.envs.spaces import ActionSpec, ObservationSpec
from pgjax.errors import InputError
from pgjax.types import Action, Annotation, EnvState, Observation, PRNGKey, PyTree, Settings

# From the types of named parameters to the user's checked values for some of them. For None, it
# gives every `env.*` value, by its name in lower case.
type OverrideReader = Callable[[Mapping[str, Annotation] | None], Settings]
# From a key, an observation and a hidden state (None at first) to an action and the next state.
type ActionFunction = Callable[[PRNGKey, Observation, Array | None], tuple[Action, Array | None]]


MAX_DEFAULT_HORIZON = 100_000  # so that evaluation ends in a task that never does
# The parameters that back ends use for the time limit.
_TIME_LIMIT_NAMES = (
    "max_steps_in_episode", "max_timesteps", "max_episode_steps", "max_num_frames_per_episode",
    "episode_length", "max_steps", "time_limit",
)  # fmt: skip


class TimeStep(NamedTuple):
    """One step of N environments."""

    obs: Observation  # [N, ...] to act on next: a new episode's first, where one ended
    state: EnvState
    reward: Array  # [N] float32
    terminated: Array  # [N] the task reached a terminal state
    truncated: Array  # [N] the environment's own time limit was reached
    final_obs: Observation  # [N, ...] the step's result before any reset
    info: dict[str, Array]  # [N] float32 for each of `info_keys`, also from before any reset
    # [N] true where `final_obs` may be a reset's.
    lacks_final_obs: Array | None = None
    # These two change what an agent learns from, and not the episodes or the reported returns.
    training_reward: Array | None = None  # [N] float32, in place of `reward`
    is_life_lost: Array | None = None  # [N] a terminal state, although the episode continues

    def get_bootstrap_obs(self, previous_obs: Observation) -> Observation:
        """`final_obs`, or where that is unknown, its nearest substitute: `previous_obs`."""
        if self.lacks_final_obs is None:
            return self.final_obs
        select = functools.partial(jax.vmap(jnp.where), self.lacks_final_obs)
        return jax.tree.map(select, previous_obs, self.final_obs)


class Capabilities(NamedTuple):
    """What the runner may do with a back end's environments. The defaults are for pure JAX."""

    supports_vmap: bool = True  # several runs can share a compiled call, or use several devices
    waits_for_host: bool = False  # a run's thread is idle while its simulators step
    has_serialisable_state: bool = True  # a checkpoint can restore the running episodes
    max_sequential_group_size: int = 256  # a larger group is no faster, and is slower to save


class Environment(Component):
    """N copies of a task that step together and reset automatically. Each back end subclasses it.

    Attributes:
        source: the `env` setting: a name, or the user's class or object.
        arguments: the `(name, value)` pairs that were passed to the task's constructor.
        parameter_names: the names that `env.<name>` can set.
        ends_at_horizon: whether the time limit is a terminal state, although the task reports a
            truncation there.
        observation_spec: how observations are encoded for a network.
        action_spec: how the policy's samples are decoded.
        info_keys: the dotted names of the `info` entries that `step` returns.
        resets_non_finite: whether `step` also resets after a non-finite reward or observation.
        capabilities: what the runner may do with this back end.
        default_settings: the back end's defaults for other settings.
    """

    source: object = derived_field(static=True)
    arguments: tuple[tuple[str, object], ...] = derived_field(static=True)
    parameter_names: tuple[str, ...] = derived_field(static=True)
    ends_at_horizon: bool = derived_field(static=True)
    observation_spec: ObservationSpec = derived_field(static=True)
    action_spec: ActionSpec = derived_field(static=False)
    info_keys: tuple[str, ...] = derived_field(static=True, default=())
    resets_non_finite: bool = derived_field(static=True, default=False)

    capabilities: ClassVar[Capabilities] = Capabilities()
    default_settings: ClassVar[Settings] = {}

    @property
    def time_limit(self) -> int | None:
        """The task's own maximum episode length, if it has one. It is read outside `jit`."""
        return None

    @property
    def default_horizon(self) -> int | None:
        """The default of the setting `horizon`, if the task has a time limit."""
        return self.time_limit and min(self.time_limit, MAX_DEFAULT_HORIZON)

    @property
    def time_limit_setting(self) -> str | None:
        """The setting that changes `time_limit`, if there is one."""
        return next((f"env.{x}" for x in _TIME_LIMIT_NAMES if x in self.parameter_names), None)

    @property
    def start_states_per_step(self) -> int:
        """The number of start states that `prepare_steps` stores for each environment step."""
        return 0

    @property
    def frame_milliseconds(self) -> int:
        """The duration of each frame of `render_episode` in an animation."""
        return 40

    def get_settings(self, required_names: Container[str]) -> Settings:
        """`env`, and each `env.*` that is in `required_names` or differs from its default."""
        arguments = {f"env.{name.lower()}": value for name, value in self.arguments}
        return {"env": self.source} | arguments

    def list_info_keys(self) -> Collection[str] | None:
        """The dotted names of the numbers in `info`; None if only stepping reveals them."""
        return None

    def select_info(self, keys: Iterable[str]) -> Self:
        """This environment, with `info_keys` set to the case-sensitive `keys`."""
        keys = tuple(dict.fromkeys(keys))
        available = self.list_info_keys() if keys else None
        for key in keys:
            if available is not None and key not in available:
                names = ", ".join(sorted(available)) or "none"
                raise InputError(f"the environment's info has no number {key!r}; it has {names}")
        return dataclasses.replace(self, info_keys=keys)

    def share_host(self, run_count: int) -> contextlib.AbstractContextManager[None]:
        """A context in which `run_count` runs train at once. Leaving it frees host resources."""
        return contextlib.nullcontext()

    def reset(self, key: PRNGKey, count: int) -> tuple[Observation, EnvState]:
        """The observations `[count, ...]` and the state of `count` new episodes."""
        raise NotImplementedError

    def prepare_steps(self, keys: PRNGKey) -> tuple[PyTree, PyTree]:
        """From keys `[T, N]`, the inputs `[T, ...]` of T steps, and a cache for them to share."""
        return keys, None

    def step(
        self, inputs: PyTree, cache: PyTree, state: EnvState, action: Action, force_reset: Array
    ) -> tuple[TimeStep, PyTree]:
        """Advance N environments by one step.

        Args:
            inputs: this step's slice of the inputs from `prepare_steps`.
            cache: from `prepare_steps` or the previous step.
            state: from `reset` or the previous step.
            action: leaves `[N, ...]`.
            force_reset: `[N]`, true where a new episode must start after this step.

        Returns:
            The time step, and the cache for the next step.
        """
        raise NotImplementedError

    def close(self, state: EnvState) -> None:
        """Release the host resources that `reset` allocated for `state`."""

    def render_episode(self, act: ActionFunction, key: PRNGKey, length: int) -> Iterable[ArrayLike]:
        """The uint8 frames of one new episode, of at most `length` steps."""
        raise NotImplementedError

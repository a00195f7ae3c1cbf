"""Jumanji's environments. The public functions are those of `SuiteModule`."""

import functools
import math
from collections.abc import Iterable, Iterator

import envelope
import jax
import jax.numpy as jnp
import jumanji
import numpy as np
from envelope.adapters.jumanji_envelope import JumanjiEnvelope
from jumanji import specs, wrappers
from jumanji.environments import SearchAndRescue
from matplotlib import pyplot
from numpy.typing import ArrayLike

from pgjax.envs.animation import read_gif_frames
from pgjax.envs.containers import get_named_leaves
from pgjax.envs.gymnax_params import get_wrapped_env
from pgjax.envs.parameters import get_argument_types
from pgjax.envs.suites.task import Envelope, NativeEnv, StepInfo, Target, Task
from pgjax.errors import InputError
from pgjax.types import Action, Annotation, EnvState, PRNGKey, Settings

_MASK_NAME = "action_mask"
_DOTS_PER_INCH = 40  # Jumanji's figures are 10 inches wide
_REJECTED_WRAPPERS = (
    wrappers.AutoResetWrapper,
    wrappers.VmapWrapper,
    wrappers.VmapAutoResetWrapper,
)


class _JointActionEnvelope(JumanjiEnvelope):
    """Presents a multi-discrete action, and its mask of all combinations, as one flat choice."""

    @functools.cached_property
    def action_space(self) -> envelope.Discrete:
        return envelope.Discrete(n=math.prod(_get_action_counts(self.jumanji_env)))

    def init(self, key: PRNGKey) -> tuple[EnvState, StepInfo]:
        return _flatten_mask(*super().init(key))

    def step(self, state: EnvState, action: Action) -> tuple[EnvState, StepInfo]:
        indices = jnp.stack(jnp.unravel_index(action, _get_action_counts(self.jumanji_env)))
        return _flatten_mask(*super().step(state, indices))


class _MaskSizedEnvelope(JumanjiEnvelope):
    """Takes the action space from a mask `[K, n]`; MultiCVRP declares one action too many."""

    mask_shape: tuple[int, int] = envelope.static_field(kw_only=True)

    @functools.cached_property
    def action_space(self) -> envelope.Discrete:
        entry_count, category_count = self.mask_shape
        dtype = self.jumanji_env.action_spec.dtype
        return envelope.Discrete(n=np.full(entry_count, category_count, dtype))


def list_ids() -> Iterable[str]:
    return jumanji.registered_environments()


def get_setting_types(target: Target) -> dict[str, Annotation]:
    return _get_constructor_types(target) if isinstance(target, str) else {}


def make_task(target: Target, settings: Settings) -> Task:
    env = jumanji.make(target, **settings) if isinstance(target, str) else target
    _check_wrappers(env)
    time_limit = getattr(env, "time_limit", None)
    # Jumanji reports its limit as a termination. With a later limit, only true ones remain. That
    # would change SearchAndRescue's reward, and could change that of a user's environment.
    delays_limit = isinstance(target, str) and not isinstance(env, SearchAndRescue)
    if time_limit is not None and delays_limit:
        env.time_limit = time_limit + 1
    obs = jax.eval_shape(env.reset, jax.random.key(0))[1].observation
    shapes = {name: x.shape for name, x in get_named_leaves(obs)}
    return Task(
        envelope=_make_envelope(wrappers.MultiToSingleWrapper(env), shapes.get(_MASK_NAME, ())),
        time_limit=time_limit,
        terminates_at_limit=not delays_limit,
        category_counts=_get_category_counts(env, shapes),
        get_info=lambda info: dict(info.backend),
        render=functools.partial(_render_states, env),
    )


@functools.cache
def _get_constructor_types(env_id: str) -> dict[str, Annotation]:
    return get_argument_types(type(jumanji.make(env_id)))


def _make_envelope(env: NativeEnv, mask_shape: tuple[int, ...]) -> Envelope:
    counts = _get_action_counts(env)
    if len(counts) > 1 and mask_shape == counts:
        return _JointActionEnvelope(jumanji_env=env)
    if not counts and len(mask_shape) == 2 and env.action_spec.shape == mask_shape[:1]:
        return _MaskSizedEnvelope(jumanji_env=env, mask_shape=mask_shape)
    return JumanjiEnvelope(jumanji_env=env)


def _check_wrappers(env: NativeEnv) -> None:
    while env is not None:
        if isinstance(env, _REJECTED_WRAPPERS):
            problem = "since pgjax batches and resets environments itself"
            raise InputError(f"remove Jumanji's {type(env).__name__}, {problem}")
        env = get_wrapped_env(env)


def _get_action_counts(env: NativeEnv) -> tuple[int, ...]:
    """The number of values in each entry of a discrete action; empty for other actions."""
    return tuple(np.ravel(getattr(env.action_spec, "num_values", ())).tolist())


def _get_category_counts(env: NativeEnv, names: Iterable[str]) -> dict[str, ArrayLike]:
    """Of the discrete observation entries. Some tasks declare `step_count` as one, too."""
    entries = {name: getattr(env.observation_spec, name, None) for name in names}
    return {
        name: spec.num_values
        for name, spec in entries.items()
        if isinstance(spec, specs.DiscreteArray | specs.MultiDiscreteArray) and name != "step_count"
    }


def _flatten_mask(state: EnvState, info: StepInfo) -> tuple[EnvState, StepInfo]:
    leaves = [x.ravel() if name == _MASK_NAME else x for name, x in get_named_leaves(info.obs)]
    return state, info.update(obs=jax.tree.unflatten(jax.tree.structure(info.obs), leaves))


def _render_states(env: NativeEnv, states: Iterable[EnvState]) -> Iterator[ArrayLike]:
    episode = list(states)
    if len(episode) == 1:  # some viewers draw a frame for each pair of consecutive states
        episode *= 2

    def save_animation(file: str) -> None:
        earlier_figures = set(pyplot.get_fignums())
        env.animate(episode).save(file, writer="pillow", dpi=_DOTS_PER_INCH)
        for figure in set(pyplot.get_fignums()) - earlier_figures:
            pyplot.close(figure)

    return read_gif_frames(save_animation)

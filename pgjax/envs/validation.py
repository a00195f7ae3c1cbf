"""Checking that a JAX environment satisfies its back end's contract."""

import contextlib
import dataclasses
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from pgjax.envs.base import TimeStep
from pgjax.envs.containers import canonicalize_containers
from pgjax.envs.gymnax_env import GymnaxEnv
from pgjax.envs.gymnax_params import EnvParams, UserEnv
from pgjax.envs.gymnax_probes import detect_step_convention
from pgjax.envs.jax_env import JaxEnv
from pgjax.envs.resets import Start, is_reset_cheap
from pgjax.envs.spaces import ActionSpec, ObservationSpec
from pgjax.envs.step_conventions import StepConvention
from pgjax.errors import InputError, format_exception_summary
from pgjax.types import EnvState, Observation, PRNGKey, PyTree

_CONCRETIZATION_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


def make_gymnax_env(
    env: UserEnv,
    params: EnvParams,
    *,
    source: object,
    arguments: tuple[tuple[str, object], ...],
    parameter_names: tuple[str, ...],
    ends_at_horizon: bool,
) -> GymnaxEnv:
    """The adapter for `env`. An `InputError` names the method, line or field that is invalid."""
    name = source if isinstance(source, str) else type(env).__name__
    if not callable(getattr(env, "action_space", None)):
        raise InputError(f"{name} is not a gymnax environment; for Gymnasium, use gymnasium/<id>")
    if dataclasses.is_dataclass(params) and jax.tree_util.all_leaves([params]):
        raise InputError(f"{name}: its parameters must be a pytree; use @flax.struct.dataclass")

    with report_errors(name, "action_space"):
        action_spec = ActionSpec.from_space(env.action_space(params))
    (obs, state), has_cheap_reset = trace_reset(name, env.reset, params)
    with report_errors(name, "observation_space"):
        observation_spec = ObservationSpec.from_space(env.observation_space(params), obs)
    adapter = GymnaxEnv(
        source=source,
        arguments=arguments,
        parameter_names=parameter_names,
        ends_at_horizon=ends_at_horizon,
        observation_spec=observation_spec,
        action_spec=action_spec,
        env=env,
        params=params,
        has_custom_step=_has_custom_step(env),
        convention=StepConvention(),
        state_dtypes=(),
        has_cheap_reset=has_cheap_reset,
    )
    adapter = check_step(name, adapter, obs, state)
    if not adapter.has_custom_step:
        return adapter
    with report_errors(name, "step"):
        return dataclasses.replace(adapter, convention=detect_step_convention(adapter))


def trace_reset(
    name: str, reset: Callable[[PRNGKey, PyTree], Start], params: PyTree
) -> tuple[Start, bool]:
    """The shapes that `reset(key, params)` returns, and whether it is cheap."""

    def reset_canonically(key: PRNGKey, params: PyTree) -> Start:
        obs, state = reset(key, params)
        return canonicalize_containers(obs), state

    trace = jax.make_jaxpr(reset_canonically, return_shape=True)
    with report_errors(name, "reset"):
        jaxpr, shapes = trace(_make_abstract_key(), params)
    return shapes, is_reset_cheap(jaxpr.jaxpr)


def check_step[Adapter: JaxEnv](
    name: str, adapter: Adapter, obs: Observation, state: EnvState
) -> Adapter:
    """`adapter` with its `state_dtypes`, if a step keeps the shapes that `trace_reset` gave."""

    def step(adapter: JaxEnv, key: PRNGKey, state: EnvState) -> TimeStep:
        return adapter.step_unbatched(key, state, adapter.action_spec.make_example())[0]

    with report_errors(name, "step"):
        time_step = jax.eval_shape(step, adapter, _make_abstract_key(), state)
    for step_obs in (time_step.obs, time_step.final_obs):
        _unify_dtypes(f"{name}: the observation", obs, step_obs, allows_weak_types=False)
    dtypes = _unify_dtypes(f"{name}: the state", state, time_step.state, allows_weak_types=True)
    return dataclasses.replace(adapter, state_dtypes=dtypes)


def format_trace_error(error: Exception) -> str:
    """The cause of an exception from tracing a user's code, with the user's file and line."""
    package_directory = str(Path(__file__).parents[1])
    frames = traceback.extract_tb(error.__traceback__)
    locations = [
        f" at {Path(frame.filename).name}:{frame.lineno}"
        for frame in frames
        if "site-packages" not in frame.filename
        and not frame.filename.startswith((package_directory, sys.base_prefix, "<"))
    ]
    location = locations[-1] if locations else ""
    if isinstance(error, _CONCRETIZATION_ERRORS):
        return (
            f"cannot be traced{location}: it uses an array as a Python or NumPy value. Use jnp, "
            "and jnp.where or lax.cond instead of `if`"
        )
    if isinstance(error, NotImplementedError) and not str(error):
        return f"failed{location}: it needs the method {frames[-1].name}; define that"
    if "Shapes must be" in str(error):
        remedy = "make that parameter a struct.field(pytree_node=False)"
        return f"uses a traced shape{location}; {remedy}"
    return f"failed{location}: {format_exception_summary(error)}"


@contextlib.contextmanager
def report_trace_errors(subject: str) -> Iterator[None]:
    """Convert any other exception, as a user's component may raise, to an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{subject} {format_trace_error(error)}") from error


@contextlib.contextmanager
def report_errors(env_name: str, method: str) -> Iterator[None]:
    """Convert any exception to an `InputError` that names the environment and `method`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{env_name}: {error}") from error
    except Exception as error:
        raise InputError(f"{env_name}: {method} {format_trace_error(error)}") from error


def _make_abstract_key() -> PRNGKey:
    return jax.eval_shape(lambda: jax.random.key(0))


def _has_custom_step(env: UserEnv) -> bool:
    """Whether `step` or `reset` is not gymnax's own: that of a wrapper, or an override."""
    base = getattr(sys.modules.get("gymnax.environments.environment"), "Environment", None)
    return base is None or any(
        getattr(type(env), method, None) is not getattr(base, method) or method in vars(env)
        for method in ("step", "reset")
    )


def _unify_dtypes(
    description: str, after_reset: PyTree, after_step: PyTree, allows_weak_types: bool
) -> tuple[DTypeLike, ...]:
    """Each leaf's dtype. With `allows_weak_types`, a Python number takes the other side's dtype."""
    reset_structure: object = jax.tree.structure(after_reset)
    if reset_structure != (step_structure := jax.tree.structure(after_step)):
        raise InputError(
            f"{description} is {reset_structure} after reset but {step_structure} after step; "
            "give it one structure"
        )
    dtypes = []
    pairs = zip(jax.tree.leaves_with_path(after_reset), jax.tree.leaves(after_step), strict=True)
    for (path, a), b in pairs:
        is_promotable = allows_weak_types and (a.weak_type or b.weak_type)
        if a.shape != b.shape or (a.dtype != b.dtype and not is_promotable):
            raise InputError(
                f"{description}{jax.tree_util.keystr(path)} is {a.dtype}{list(a.shape)} after "
                f"reset but {b.dtype}{list(b.shape)} after step; give it one type and shape"
            )
        dtypes.append(a.dtype if a.dtype == b.dtype else jnp.promote_types(a.dtype, b.dtype))
    return tuple(dtypes)

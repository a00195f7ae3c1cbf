"""Navix's environments. The public functions are those of `SuiteModule`."""

from collections.abc import Iterable, Iterator
from typing import Literal

import jax
import navix
import numpy as np
from envelope.adapters.navix_envelope import NavixEnvelope
from numpy.typing import ArrayLike

from pgjax.envs.suites.task import StepInfo, Target, Task
from pgjax.types import Action, Annotation, EnvState, Settings

_FRAME_SCALE = 4  # Navix draws a cell in 8 x 8 pixels
_SETTING_TYPES: dict[str, Annotation] = {
    "max_steps": int,
    "penalty_coeff": float,
    "observation_fn": Literal[
        "symbolic", "symbolic_first_person",
        "categorical", "categorical_first_person",
        "rgb", "rgb_first_person",
    ],
}  # fmt: skip


class _NoResetEnvelope(NavixEnvelope):
    def step(self, state: EnvState, action: Action) -> tuple[EnvState, StepInfo]:
        """Navix branches to a reset on `step_type`, so `vmap` would compute one at every step."""
        return super().step(state.replace(step_type=navix.StepType.TRANSITION), action)


def list_ids() -> Iterable[str]:
    return navix.registry()


def get_setting_types(target: Target) -> dict[str, Annotation]:
    return _SETTING_TYPES if isinstance(target, str) else {}


def make_task(target: Target, settings: Settings) -> Task:
    if name := settings.get("observation_fn"):
        settings = settings | {"observation_fn": getattr(navix.observations, name)}
    # `NavixEnvelope.from_name` would replace each task's own time limit with 100.
    env = navix.make(target, **settings) if isinstance(target, str) else target
    return Task(
        envelope=_NoResetEnvelope(navix_env=env),
        time_limit=env.max_steps,
        get_info=lambda info: info.info,
        render=_render_states,
    )


def _render_states(states: Iterable[EnvState]) -> Iterator[ArrayLike]:
    render = jax.jit(navix.observations.rgb)
    frames = (np.asarray(render(time_step.state)) for time_step in states)
    return (frame.repeat(_FRAME_SCALE, 0).repeat(_FRAME_SCALE, 1) for frame in frames)

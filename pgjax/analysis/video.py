"""One episode of a trained policy as an animation."""

import os
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from PIL import Image

from pgjax.analysis.output_files import check_output_path
from pgjax.analysis.policy_evaluation import (
    build_evaluation_agent,
    check_seed,
    derive_evaluation_key,
)
from pgjax.errors import InputError, format_exception_summary
from pgjax.storage.files import translate_write_errors
from pgjax.storage.result import Result
from pgjax.training.evaluation import actor
from pgjax.types import Action, Observation, PRNGKey, SettingValue

_MAX_FRAMES = 1000


def save_gif(
    result: Result,
    path: str | os.PathLike[str],
    run: int = 0,
    settings: Mapping[str, SettingValue] | None = None,
    seed: int = 0,
) -> Path:
    """Render up to 1,000 steps of one new episode as a GIF.

    Args:
        result: from `train` or `load`.
        path: a `.gif` file that does not exist yet.
        run: the run's index.
        settings: overrides of `eval.greedy`, `env`, `env.*` or `horizon`.
        seed: the seed of the episode.

    Returns:
        The file's path.

    Raises:
        InputError: if the environment cannot be rendered.
    """
    file = check_output_path(path)
    if file.suffix.lower() != ".gif":
        raise InputError(f"{file} must end in .gif")
    agent = build_evaluation_agent(result, run, settings)
    key = derive_evaluation_key(np.uint32(result.manifest.grid.get_seed(run)), check_seed(seed))
    policy = actor(agent, result.policy_state(run, agent), agent.eval.greedy)

    @jax.jit
    def act(
        key: PRNGKey, obs: Observation, hidden_state: Array | None
    ) -> tuple[Action, Array | None]:
        if agent.policy.memory_size:
            return policy(key, obs, hidden_state)
        return policy(key, obs), None

    try:
        frames = agent.env.render_episode(act, key, min(agent.horizon, _MAX_FRAMES))
        first_image, *other_images = map(_convert_frame, frames)
    except InputError:
        raise
    except Exception as error:  # the environment's own renderer may raise anything
        cause = format_exception_summary(error)
        raise InputError(f"cannot render {agent.env.source} ({cause})") from error
    with translate_write_errors(file.parent):
        first_image.save(
            file,
            "GIF",
            save_all=True,
            append_images=other_images,
            duration=agent.env.frame_milliseconds,
            loop=0,
        )
    return file


def _convert_frame(frame: ArrayLike) -> Image.Image:
    """A frame as an image with a palette."""
    if getattr(frame, "dtype", None) != np.uint8:
        raise TypeError("render must return a uint8 array [height, width, 3]")
    return Image.fromarray(np.asarray(frame)).quantize(method=Image.Quantize.FASTOCTREE)

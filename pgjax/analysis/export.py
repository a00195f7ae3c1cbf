"""A trained policy as a file that JAX runs without pgjax."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp

from pgjax.analysis.output_files import check_output_path
from pgjax.storage.files import translate_write_errors
from pgjax.storage.manifest import deserialize_spaces
from pgjax.storage.result import Result
from pgjax.types import PyTree


def export(
    result: Result, path: str | os.PathLike[str], run: int = 0, greedy: bool = False
) -> Path:
    """Save `result.policy(run, greedy)`, for `jax.export.deserialize(content).call(key, obs)`.

    `obs` is one observation: float32, or int32 if it is discrete. A Dict or Tuple observation is
    the tuple of its leaves. A recurrent policy also takes its hidden state `[memory_size]`, which
    is zeros at an episode's start, and returns `(action, hidden state)`.

    Args:
        result: from `train` or `load`.
        path: a file that does not exist yet.
        run: the run's index.
        greedy: take the most probable action instead of sampling.

    Returns:
        The file's path.
    """
    file, act = check_output_path(path), result.policy(run, greedy)
    env = deserialize_spaces(result.manifest.spaces[result.get_point(run)])
    spec = env.observation_spec
    obs_shapes = tuple(
        jax.ShapeDtypeStruct(shape, jnp.int32 if categories else jnp.float32)
        for shape, categories in zip(spec.shapes, spec.categories, strict=True)
    )
    argument_shapes: list[PyTree] = [
        jax.eval_shape(jax.random.key, 0),
        obs_shapes if len(obs_shapes) > 1 else obs_shapes[0],
    ]
    output_shapes = jax.eval_shape(act, *argument_shapes)
    if jax.tree.structure(output_shapes) != env.action_spec.structure:  # a recurrent policy
        _, hidden_state_shape = output_shapes
        argument_shapes.append(hidden_state_shape)
    exported = jax.export.export(jax.jit(act), platforms=("cpu", "cuda", "tpu"))(*argument_shapes)
    with translate_write_errors(file.parent):
        file.write_bytes(exported.serialize())
    return file

"""From a function of one run to a function of many runs, on any number of devices."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pgjax.ops.env_sharding import ENV_AXIS, EnvSharding, env_sharding
from pgjax.storage.schema import StateDict, has_env_axis
from pgjax.types import PyTree

_RUN_AXIS = "runs"


class DeviceLayout(NamedTuple):
    """The devices of one compiled call. They communicate only within a run's `devices_per_run`."""

    devices: tuple[Any, ...]
    runs_per_device: int
    devices_per_run: int = 1

    @property
    def run_count(self) -> int:
        return len(self.devices) // self.devices_per_run * self.runs_per_device

    @property
    def mesh(self) -> Mesh:
        if self.devices_per_run == 1:
            return Mesh(np.array(self.devices), (_RUN_AXIS,))
        return Mesh(np.reshape(self.devices, (-1, self.devices_per_run)), (_RUN_AXIS, ENV_AXIS))

    @property
    def sharding(self) -> NamedSharding:
        """For an array `[run_count, ...]`, of which each of a run's devices has a copy."""
        return NamedSharding(self.mesh, PartitionSpec(_RUN_AXIS))

    def get_state_shardings(self, state: StateDict) -> dict[str, NamedSharding]:
        """A run's devices divide its environments, and each has a copy of its other arrays."""
        if self.devices_per_run == 1:
            return dict.fromkeys(state, self.sharding)
        by_env = NamedSharding(self.mesh, PartitionSpec(_RUN_AXIS, ENV_AXIS))
        return {key: by_env if has_env_axis(key) else self.sharding for key in state}

    def shard_environments(self, env_count: int) -> contextlib.AbstractContextManager[object]:
        """The context in which to trace and lower a train step."""
        is_sharded = self.devices_per_run > 1
        return env_sharding(EnvSharding(self.devices_per_run, env_count) if is_sharded else None)

    def map_over_runs(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """`function` over a leading axis `[run_count]` of all its arguments and results."""

        def apply_unbatched(*arguments: PyTree) -> PyTree:
            # Without `vmap`, a branch that is not taken costs nothing.
            result = function(*jax.tree.map(lambda x: x[0], arguments))
            return jax.tree.map(lambda x: x[None], result)

        per_device = apply_unbatched if self.runs_per_device == 1 else jax.vmap(function)
        if len(self.devices) == 1:
            return per_device
        spec = self.sharding.spec
        return jax.shard_map(
            per_device,
            mesh=self.mesh,
            in_specs=spec,
            out_specs=spec,
            axis_names={_RUN_AXIS},  # XLA partitions over the other axis
            check_vma=False,
        )

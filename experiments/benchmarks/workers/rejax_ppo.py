"""rejax's PPO over vmapped seeds. With `devices`, the seeds are also split over CPU cores."""

import time
from typing import Self

import jax
import job

settings = job.read_settings()
jax.config.update("jax_num_cpu_devices", settings.get("devices", 1))

import gymnax  # noqa: E402
import rejax  # noqa: E402
from gymnax.wrappers.compat import LegacyStepAPIWrapper  # noqa: E402


class CopyableLegacyWrapper(LegacyStepAPIWrapper):
    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        # rejax copies its config, and the wrapper's default copy recurses without end.
        return self


env, params = gymnax.make(settings["env"])
ppo = rejax.PPO.create(env=CopyableLegacyWrapper(env), env_params=params, **settings["rejax"])


def train_seed(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    state, (_, returns) = ppo.train(key)
    return state.global_step, returns[-1].mean()


keys = jax.random.split(jax.random.PRNGKey(0), settings["seeds"])
train_all_seeds = jax.vmap(train_seed)
if jax.device_count() > 1:
    mesh, seed_spec = jax.sharding.Mesh(jax.devices(), "seeds"), jax.P("seeds")
    train_all_seeds = jax.shard_map(
        train_all_seeds, mesh=mesh, in_specs=seed_spec, out_specs=seed_spec, check_vma=False
    )
start_time = time.perf_counter()
compiled = jax.jit(train_all_seeds).lower(keys).compile()
compiled_time = time.perf_counter()
(steps, returns), seconds = job.time_call(lambda: [x.tolist() for x in compiled(keys)])
job.print_result(
    compile_seconds=compiled_time - start_time,
    steps_per_second=sum(steps) / seconds,
    returns=returns,
)

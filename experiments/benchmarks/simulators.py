"""The `simulator` suite of speed.py: two seeds of TRPO on Gymnasium's MuJoCo tasks."""

from measure import (
    CORE_COUNT,
    Table,
    format_significant,
    measure_worker,
    measure_worker_on_each_core,
)
from workers.job import DEFAULT_JOB

SEED_COUNT = 2
# Each seed's steps. The cheaper a simulator step, the more room there is to beat a peer.
STEP_COUNTS = {"InvertedPendulum-v5": 1_000_000, "HalfCheetah-v5": 300_000, "Hopper-v5": 150_000}


def compare_on_mujoco(python: str) -> None:
    """pgjax's time includes starting its worker processes and its final evaluation."""
    table = Table(f"MuJoCo, {SEED_COUNT} seeds on {CORE_COUNT} cores")
    for env, step_count in STEP_COUNTS.items():
        job = DEFAULT_JOB | {"env": env, "seeds": SEED_COUNT, "steps": step_count}
        short_job = job | {"steps": step_count // 3}  # their rates have no start-up cost
        pgjax_job = job | {"env": f"gymnasium/{env}", "algo": "trpo", "eval.episodes": 4}
        simulator = measure_worker_on_each_core("simulator_alone", short_job, python)
        loop_job = short_job | {"plain_loop": True}
        plain_loop = measure_worker_on_each_core("simulator_alone", loop_job, python)
        pgjax = measure_worker("pgjax_train", pgjax_job)
        peer = measure_worker_on_each_core("sb3_trpo", short_job, python, SEED_COUNT)
        systems = {
            "Gymnasium's vector environment on every core, random actions": simulator,
            "the same environments in a plain loop": plain_loop,
            "pgjax TRPO": pgjax,
            "sb3-contrib TRPO, one seed per core": peer,
        }
        for name, measurement in systems.items():
            rate = measurement.steps_per_second
            table.add_row(
                {
                    "Task": env if measurement is simulator else "",
                    "System": name,
                    "Steps per second": format_significant(rate, 3),
                    "Of the simulator's": f"{rate / simulator.steps_per_second:.0%}",
                    "Ratio to sb3-contrib": f"{rate / peer.steps_per_second:.1f}",
                }
            )

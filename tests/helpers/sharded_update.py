"""One update on one device and on several: `python sharded_update.py PLATFORM SETTINGS`.

It needs a process of its own, with simulated devices. It prints the largest differences between
the two states, and the collectives in the sharded program.
"""

import json
import re
import sys

import numpy as np

from pgjax.config.sweep import build_sweep_plan
from pgjax.ops.platforms import target_platform
from pgjax.runner import compilation
from pgjax.runner.run_batch import RunBatch
from pgjax.runner.run_group import RunGroup
from pgjax.runner.scheduling import compute_placement

COLLECTIVE = r"= (.*?) (all-\w+(?:-all)?|collective-\w+|reduce-scatter)(?:-start)?\("


def run_first_update(settings):
    plan = build_sweep_plan(settings)
    runs = list(range(plan.grid.run_count))
    placement = compute_placement(plan, plan.get_agent(0), len(runs))
    functions = RunGroup(plan, 0, runs, placement).start_compiling()
    batch = RunBatch(plan, functions, runs, None)
    batch.advance(max_updates=1)
    return batch.take_checkpoint().state, functions.run_updates.result().as_text()


if __name__ == "__main__":
    compilation.target_platform = lambda _: target_platform(sys.argv[1])
    compilation.run_evaluation = lambda *_: {}  # it is never called, so it need not compile
    settings = json.loads(sys.argv[2])
    expected, _ = run_first_update(settings | {"devices_per_run": 1})
    actual, program = run_first_update(settings)
    errors = {
        key: float(np.abs(actual[key] - 1.0 * x).max() / max(np.abs(x * 1.0).max(), 1))
        for key, x in expected.items()
        if key not in ("wall_time", "eval_return")
    }
    collectives = [
        (name, json.loads(shape))
        for types, name in re.findall(COLLECTIVE, program)
        for shape in re.findall(r"\[[\d,]*\]", types)
    ]
    print(json.dumps({"errors": errors, "collectives": collectives}))

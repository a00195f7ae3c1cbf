import math

import numpy as np
import pytest
from support import TINY

import pgjax
from pgjax.config.sweep import build_sweep_plan
from pgjax.runner.memory import GB, estimate_memory
from pgjax.runner.run_group import RunGroup
from pgjax.runner.scheduling import compute_placement, partition_runs


def test_run_groups_fit_in_the_memory_limit():
    estimate = estimate_memory(pgjax.make_agent(settings=TINY))
    limit = estimate.temporary_bytes + 40 * estimate.state_bytes
    plan = build_sweep_plan(TINY | {"seeds": 100, "memory": limit / GB})
    groups = partition_runs(plan, 1)
    assert len(groups) > 2 and np.concatenate(groups).tolist() == list(range(100))
    placement = compute_placement(plan, plan.get_agent(0), len(groups[0]))
    assert placement.memory_bytes <= limit

    # XLA's own figures are for one compiled call on one device.
    functions = RunGroup(plan, 0, groups[0], placement).start_compiling()
    analysis = functions.run_updates.result().memory_analysis()
    batch_count = math.ceil(len(groups[0]) / placement.layout.run_count)
    resident_bytes = batch_count * analysis.argument_size_in_bytes
    assert resident_bytes + placement.thread_count * analysis.temp_size_in_bytes <= limit


def test_run_that_exceeds_the_available_memory_is_rejected():
    with pytest.raises(pgjax.InputError, match="one run needs about"):
        pgjax.train(TINY | {"num_envs": 2**19, "policy.hidden": [60_000]})

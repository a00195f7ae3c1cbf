from support import TINY

from pgjax.config.sweep import build_sweep_plan
from pgjax.runner.run_batch import RunBatch
from pgjax.runner.run_group import RunGroup
from pgjax.runner.scheduling import compute_placement


def test_advance_donates_the_state():
    plan = build_sweep_plan(TINY)
    group = RunGroup(plan, 0, [0], compute_placement(plan, plan.get_agent(0), 1))
    batch = RunBatch(plan, group.start_compiling(), group.runs, None)
    params = batch.state["policy.params"]
    batch.advance(1)
    assert params.is_deleted()

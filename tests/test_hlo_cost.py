import runpy

from support import ROOT

hlo_cost = runpy.run_path(str(ROOT / "experiments/benchmarks/hlo_cost.py"))

MODULE = """\
%fused_update (a: f32[100,8], b: f32[1,8]) -> f32[100,8] {
  ROOT %update = f32[100,8]{1,0} dynamic-update-slice(%a, %b)
}

%body (state: f32[100,8]) -> f32[100,8] {
  %state = f32[100,8]{1,0} parameter(0)
  %row = f32[1,8]{1,0} parameter(1)
  ROOT %write = f32[100,8]{1,0} fusion(%state, %row), kind=kLoop, calls=%fused_update
}

%condition (flag: pred[]) -> pred[] {
  %flag = pred[] parameter(0)
  ROOT %read = pred[] copy(%flag)
}

ENTRY %main (x: bf16[4,8]) -> f32[100,8] {
  %x = bf16[4,8]{1,0} parameter(0)
  %product = (f32[4,4]{1,0}, s8[3]{0}) custom-call(%x, %x), custom_call_target="gemm"
  %scan = f32[100,8]{1,0} while(%x), condition=%condition, body=%body, \
metadata={op_name="vmap(stage_collect)/while"}, backend_config={"known_trip_count":{"n":"100"}}
  ROOT %solve = f32[100,8]{1,0} while(%scan), condition=%condition, body=%body, \
metadata={op_name="vmap(stage_update)/while"}
}
"""


def test_costs_follow_loops_and_stages():
    cost = hlo_cost["Cost"]
    assert hlo_cost["count_costs"](MODULE) == {
        "other": cost(kernel_count=1, byte_count=64 + 64 + 64 + 3),
        "collect": cost(kernel_count=100, byte_count=100 * 2 * 32),
        "update": cost(kernel_count=10, byte_count=5 * (2 * 32 + 2), sync_count=5),
    }

"""The package's top level: its names, their types, and the effects of importing it."""

import ast
import importlib
import importlib.util
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, start_process, wait_for_process

import pgjax

IMPORT_SCRIPT = """
import sys, pgjax
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
for name in pgjax.__all__:
    getattr(pgjax, name)
from jax._src import xla_bridge
assert not xla_bridge.backends_are_initialized()
assert {name: jax.config.values[name] for name in before} == before
"""
HELP_SCRIPT = """
import runpy, sys
sys.argv[1:] = ["--help"]
try:
    runpy.run_module("pgjax", run_name="__main__")
except SystemExit as error:
    assert not error.code
assert "jax" not in sys.modules
"""
# A placeholder module has no `__spec__`. It can outlive its entry in `sys.modules` as a global of
# the gymnax module that imported it.
PLACEHOLDER_SCRIPT = """
import inspect, sys, jax, pgjax
env = pgjax.make_agent(env="Pong-misc").env
for name, module in list(sys.modules.items()):
    if name.partition(".")[0] in ("matplotlib", "seaborn"):
        assert module.__spec__, name
    elif name.startswith("gymnax."):
        for imported in filter(inspect.ismodule, vars(module).values()):
            assert imported.__spec__, (name, imported)
assert env.env.render(env.env.reset(jax.random.key(0))[1], env.params).figure.canvas
"""
# mypy must report each line that has an `error:` comment with that code, and no other line.
USER_PROGRAM = """
from typing import assert_type

import jax
import jax.numpy as jnp
import pandas as pd

import pgjax


class Momentum(pgjax.UpdateRule):
    decay: float = pgjax.setting(0.5, "decay of the average", least=0, most=1)

    def init(self, params: jax.Array) -> jax.Array:
        return jnp.zeros_like(params)

    def __call__(
        self,
        key: jax.Array,
        policy: pgjax.Policy,
        params: jax.Array,
        state: jax.Array,
        batch: pgjax.Batch,
        progress: jax.Array,
    ) -> tuple[jax.Array, jax.Array, pgjax.Metrics]:
        def compute_loss(params: jax.Array) -> jax.Array:
            log_probs = policy(params, batch.inputs).log_prob(batch.actions)
            return pgjax.reinforce_loss(log_probs, batch.advantages, batch.weights)

        average = self.decay * state - jax.grad(compute_loss)(params)
        return params + average, average, {"norm": jnp.linalg.norm(average)}


agent = pgjax.make_agent("npg", "CartPole-v1", {"update": Momentum(decay=0.9)})
assert_type(agent, pgjax.Agent)
state, metrics = pgjax.train_step(agent, pgjax.init(agent, jax.random.key(0)))
assert_type(state, pgjax.TrainState)
result = pgjax.train(agent, seeds=4, steps=1e4, sweep={"gamma": [0.9, 0.99]})
assert_type(result, pgjax.Result)
assert_type(result.summary, pd.DataFrame)
assert_type(pgjax.NPG(max_kl=0.01).max_kl, float)

pgjax.trian(1)  # error: attr-defined
pgjax.make_agent(1)  # error: arg-type
Momentum(decay="high")  # error: arg-type
Momentum(decya=0.9)  # error: call-arg
pgjax.NPG(max_lk=0.01)  # error: call-arg
"""


def run_script(script):
    process = wait_for_process(start_process("-c", script, MPLBACKEND="agg"))
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_every_name_in_the_stub_resolves_to_its_definition():
    stub = ast.parse(Path(pgjax.__file__).with_suffix(".pyi").read_text())
    imports = [(node.module, alias) for node in stub.body for alias in node.names]
    assert sorted(alias.name for _, alias in imports) == sorted(pgjax.__all__)
    for module, alias in imports:
        assert alias.asname == alias.name  # else type checkers do not re-export it
        expected = getattr(importlib.import_module(f"pgjax.{module}"), alias.name)
        assert getattr(pgjax, alias.name) is expected


def test_public_functions_have_inspectable_signatures():
    functions = filter(inspect.isfunction, (getattr(pgjax, name) for name in pgjax.__all__))
    signatures = {function.__name__: inspect.signature(function) for function in functions}
    assert "seeds" in signatures["train"].parameters


def test_import_is_lazy_and_neither_configures_nor_initialises_jax():
    run_script(IMPORT_SCRIPT)


def test_help_does_not_import_jax():
    assert "train" in run_script(HELP_SCRIPT)


def test_library_use_leaves_no_placeholder_module():
    run_script(PLACEHOLDER_SCRIPT)


@pytest.mark.skipif(not importlib.util.find_spec("mypy"), reason="mypy is not installed")
def test_mypy_reports_exactly_the_errors_in_a_user_program(tmp_path):
    (file := tmp_path / "user_program.py").write_text(USER_PROGRAM)
    command = [sys.executable, "-m", "mypy", "--no-pretty", "--no-color-output", file]
    # In the repository's root, mypy uses its configuration and its cache.
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    errors = re.findall(r"user_program\.py:(\d+): error: .*\[([\w-]+)\]$", process.stdout, re.M)
    expected = [
        (str(number), line.partition("# error: ")[2])
        for number, line in enumerate(USER_PROGRAM.splitlines(), 1)
        if "# error: " in line
    ]
    assert errors == expected, process.stdout + process.stderr

from support import start_process, wait_for_process


def test_help_does_not_import_jax():
    completed = wait_for_process(start_process("-X", "importtime", "-m", "pgjax", "--help"))
    assert "train" in completed.stdout
    assert " jax" not in completed.stderr and "pandas" not in completed.stderr


def test_preload_gymnax_defers_matplotlib_until_it_is_used():
    script = """
import sys, jax, pgjax
from pgjax.cli.startup import preload_gymnax
preload_gymnax(["gymnasium/CartPole-v1", "my_module:MyEnv"])
assert "gymnax" not in sys.modules
preload_gymnax(["Pong-misc"])
env = pgjax.make_agent(env="Pong-misc").env
assert "matplotlib" not in sys.modules
assert env.env.render(env.env.reset(jax.random.key(0))[1], env.params).figure.canvas
"""
    completed = wait_for_process(start_process("-c", script, MPLBACKEND="agg"))
    assert completed.returncode == 0, completed.stderr

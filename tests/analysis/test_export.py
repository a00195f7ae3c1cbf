import subprocess
import sys

import jax
import numpy as np

import pgjax


def test_exported_policy_gives_equal_actions_without_pgjax(trained_result, tmp_path):
    pgjax.export(trained_result, tmp_path / "policy.bin", run=3)
    observations = np.random.default_rng(0).normal(0, 0.05, (64, 4)).astype(np.float32)
    np.save(tmp_path / "obs.npy", observations)
    script = """
import sys; sys.modules["pgjax"] = sys.modules["flax"] = None
import jax, jax.export, numpy as np
policy = jax.export.deserialize(bytearray(open("policy.bin", "rb").read()))
print(*(policy.call(jax.random.key(i), obs) for i, obs in enumerate(np.load("obs.npy"))))
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    act = jax.jit(trained_result.policy(3))
    expected = [int(act(jax.random.key(i), obs)) for i, obs in enumerate(observations)]
    assert list(map(int, output.split())) == expected and set(expected) == {0, 1}


def test_exported_recurrent_policy_takes_and_returns_its_hidden_state(tmp_path):
    settings = {"algo": "reinforce", "env": "Pendulum-v1", "policy": "gru", "policy.hidden": [4]}
    result = pgjax.train(settings | {"horizon": 8, "rollout_length": 8}, steps=200)
    file = pgjax.export(result, tmp_path / "policy.bin", greedy=True)
    hidden_state = np.full(result.agent().policy.memory_size, 0.5, np.float32)
    arguments = (jax.random.key(0), np.float32([1, 0, 3]), hidden_state)
    outputs = jax.export.deserialize(bytearray(file.read_bytes())).call(*arguments)
    for actual, expected in zip(outputs, result.policy(greedy=True)(*arguments), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)

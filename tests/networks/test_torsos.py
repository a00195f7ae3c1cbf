import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import SMALL

import pgjax
from pgjax import NetworkInputs

rng = np.random.default_rng(0)


def sample_normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def test_activations_differ_and_policy_without_hidden_layers_is_linear():
    obs = sample_normal(1, 1, 4) * np.arange(3, dtype=np.float32)[:, None, None]
    inputs = NetworkInputs(obs, np.ones((3, 1), bool), np.zeros((3, 0), np.float32))

    def compute_second_difference(settings):
        policy = pgjax.make_agent(settings=SMALL | settings).build_policy()
        params = (
            np.random.default_rng(1).normal(size=policy.model.parameter_count).astype(np.float32)
        )
        logits = jax.jit(policy.__call__)(params, inputs).logits[:, 0, 0, 0]
        return round(float(np.diff(logits, 2)[0]), 4)

    second_differences = {
        compute_second_difference({"policy.activation": name})
        for name in ("tanh", "relu", "leaky_relu", "silu")
    }
    assert len(second_differences - {0}) == 4
    assert compute_second_difference({"policy.hidden": []}) == 0


@pytest.fixture(scope="module")
def recurrent_policy_case():
    settings = {"policy": "gru", "policy.hidden": [], "policy.memory": 2}
    policy = pgjax.make_agent(settings=settings).build_policy()
    is_episode_start = np.array([[False, False, False, True, False, False]])
    return (
        policy,
        sample_normal(policy.model.parameter_count),
        NetworkInputs(sample_normal(1, 6, 4), is_episode_start, sample_normal(1, 2)),
    )


def test_hidden_state_depends_only_on_current_episode(recurrent_policy_case):
    policy, params, inputs = recurrent_policy_case

    def compute_logits(obs):
        return policy(params, inputs._replace(obs=obs)).logits[0, :, 0, 0]

    dependency_mask = np.asarray(jax.jit(jax.jacobian(compute_logits))(inputs.obs))[:, 0].any(
        axis=-1
    )
    assert (dependency_mask == np.kron(np.eye(2), np.tri(3))).all()


def test_fisher_product_backpropagates_through_time(recurrent_policy_case, full_precision):
    policy, params, inputs = recurrent_policy_case
    vector = sample_normal(len(params))

    def compute_log_probs(params):
        return jax.nn.log_softmax(policy(params, inputs).logits).ravel()

    @jax.jit
    def compute_product_and_reference():
        scores = jax.jacobian(compute_log_probs)(params)
        dense = scores.T @ (jnp.exp(compute_log_probs(params))[:, None] * scores) / 6
        product = pgjax.fisher_vector_product(lambda x: policy(x, inputs), params)
        return product(vector), dense @ vector

    np.testing.assert_allclose(*compute_product_and_reference(), atol=1e-5)


@pytest.mark.parametrize("algo", ["reinforce", "npg", "ppo"])
def test_gru_learns_partially_observable_task(algo):
    settings = {"algo": algo, "env": "MemoryChain-bsuite", "policy": "gru", "policy.memory": 8}
    settings |= {"policy.hidden": [], "rollout_length": 32, "horizon": 10}
    settings |= {} if algo == "reinforce" else {"critic.hidden": []}
    settings |= {} if algo == "npg" else {"update.learning_rate": 0.01}
    result = pgjax.train(settings, steps=100_000)
    assert result.summary["eval_return"].item() > 0.8
    action, hidden_state = result.policy()(jax.random.key(0), np.zeros(3))
    assert (action.shape, hidden_state.shape) == ((), (8,))

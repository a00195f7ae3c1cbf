import jax
import numpy as np
import pytest
from batches import (
    GAUSSIAN_POLICY,
    apply_update,
    compute_param_delta,
    compute_policy_gradient,
    compute_probabilities,
    make_bandit_problem,
    make_batch,
    make_contextual_problem,
    make_gaussian_params,
)
from numpy.testing import assert_allclose

from pgjax import PPO, VanillaPolicyGradient

BASE_SETTINGS = {
    "optimiser": "sgd",
    "learning_rate": 1.0,
    "max_grad_norm": 0.0,
    "entropy_bonus": 0.0,
    "schedule": "constant",
}
SINGLE_STEP_RULES = [
    (VanillaPolicyGradient, {}),
    (PPO, {"clip": 0.2, "epochs": 1, "minibatches": 1}),
]
parametrize_rules = pytest.mark.parametrize(
    ("rule", "rule_settings"), SINGLE_STEP_RULES, ids=["gradient", "ppo"]
)


@parametrize_rules
def test_sgd_step_equals_policy_gradient(rule, rule_settings):
    params, batch = make_bandit_problem([0.9, 0.1])
    new_params, _ = apply_update(rule(**BASE_SETTINGS | rule_settings), params, batch)
    assert_allclose(compute_param_delta(params, new_params), [0, 0, 0, 0, -0.09, 0.09], atol=1e-6)


@parametrize_rules
@pytest.mark.parametrize(
    ("max_grad_norm", "step"), [(1.0, (0.6, 0.8)), (6.0, (3, 4)), (0.0, (3, 4))]
)
def test_gradient_is_clipped_only_above_max_grad_norm(rule, rule_settings, max_grad_norm, step):
    batch = make_batch(
        [1.0], 4, obs=(0.75, 0)
    )  # the gradient is 3 for one weight and 4 for the bias
    new_params, _ = apply_update(
        rule(**BASE_SETTINGS | rule_settings | {"max_grad_norm": max_grad_norm}),
        make_gaussian_params(1),
        batch,
    )
    assert_allclose(
        compute_param_delta(make_gaussian_params(1), new_params),
        [step[0], 0, step[1], 0],
        atol=1e-5,
    )


def test_gradient_norm_is_logged_before_clipping():
    rule = VanillaPolicyGradient(**BASE_SETTINGS | {"max_grad_norm": 1.0})
    _, metrics = apply_update(rule, make_gaussian_params(1), make_batch([1.0], 4, obs=(0.75, 0)))
    assert metrics["gradient_norm"] == pytest.approx(5)


@parametrize_rules
def test_gradient_uses_unclipped_action(rule, rule_settings):
    assert jax.jit(lambda sample: GAUSSIAN_POLICY.head.decode(sample))(np.array([3.0])) == 1
    new_params, _ = apply_update(
        rule(**BASE_SETTINGS | rule_settings), make_gaussian_params(1), make_batch([3.0], 1)
    )
    assert_allclose([*new_params.bias, *new_params.log_std], [3, 3**2 - 1], rtol=1e-5)


@pytest.mark.parametrize(
    ("optimiser", "expected_step_sum"),
    [("sgd", 2 * 0.09), ("adam", 2), ("rmsprop", 0.1**-0.5 + 0.19**-0.5)],
)
def test_optimiser_state_persists_between_updates(optimiser, expected_step_sum):
    params, batch = make_bandit_problem([0.9, 0.1])
    rule = VanillaPolicyGradient(**BASE_SETTINGS | {"optimiser": optimiser, "learning_rate": 1e-3})
    new_params, _ = apply_update(rule, params, batch, update_count=2)
    assert_allclose(
        new_params.bias - params.bias, np.array([-1e-3, 1e-3]) * expected_step_sum, rtol=5e-3
    )


@parametrize_rules
def test_entropy_bonus_adds_entropy_gradient(rule, rule_settings):
    params, batch = make_bandit_problem([0.9, 0.1], rewards=(0, 0))
    new_params, _ = apply_update(
        rule(**BASE_SETTINGS | rule_settings | {"entropy_bonus": 0.5}), params, batch
    )
    entropy_gradient = 0.09 * np.log(9)
    assert_allclose(
        compute_param_delta(params, new_params),
        [0, 0, 0, 0, -0.5 * entropy_gradient, 0.5 * entropy_gradient],
        atol=1e-6,
    )


@parametrize_rules
@pytest.mark.parametrize(
    ("schedule", "factors"),
    [("constant", [1, 1, 1]), ("linear", [1, 2 / 3, 0]), ("cosine", [1, 3 / 4, 0])],
)
def test_schedule_scales_learning_rate(rule, rule_settings, schedule, factors):
    params, batch = make_bandit_problem([0.9, 0.1])
    rule = rule(**BASE_SETTINGS | rule_settings | {"schedule": schedule})
    deltas = [
        compute_param_delta(params, apply_update(rule, params, batch, progress)[0])[-1]
        for progress in (0.0, 1 / 3, 1.0)
    ]
    assert_allclose(deltas, 0.09 * np.array(factors), atol=1e-6)


@pytest.mark.parametrize(
    ("clip", "min_ratio", "max_ratio", "clip_fraction"),
    [(0.1, 1.1, 1.11, 1), (0.3, 1.3, 1.31, 1), (1.0, 1.6, 2, 0)],
)
def test_ppo_stops_updating_once_ratio_exceeds_clip(clip, min_ratio, max_ratio, clip_fraction):
    params, batch = make_bandit_problem([0.5, 0.5], rewards=(-1, 1))
    rule = PPO(**BASE_SETTINGS | {"learning_rate": 0.01}, clip=clip, epochs=300, minibatches=1)
    new_params, metrics = apply_update(rule, params, batch)
    assert min_ratio < compute_probabilities(new_params, batch)[0, 1] / 0.5 < max_ratio
    assert metrics["clip_fraction"] == clip_fraction


def test_ppo_uses_each_step_once_per_epoch():
    params, batch = make_contextual_problem()
    rule = PPO(**BASE_SETTINGS | {"learning_rate": 3e-4}, clip=0.2, epochs=3, minibatches=4)
    delta = compute_param_delta(params, apply_update(rule, params, batch)[0])
    assert_allclose(delta, 3 * 4 * 3e-4 * compute_policy_gradient(params, batch), rtol=0.02)

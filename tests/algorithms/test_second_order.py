import itertools

import jax
import numpy as np
import pytest
from batches import (
    apply_update,
    apply_update_jitted,
    compute_action_scores,
    compute_param_delta,
    compute_policy_gradient,
    compute_probabilities,
    compute_scores,
    make_bandit_problem,
    make_batch,
    make_contextual_problem,
    make_gaussian_params,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from pgjax import NPG, TRPO, DirectSolver, FixedNPG, make_agent, setting

BASE_SETTINGS = {
    "damping": 0.0,
    "fisher": "exact",
    "fisher_fraction": 1.0,
    "cg_iters": 20,
    "entropy_bonus": 0.0,
    "schedule": "constant",
}


def make_fixed_npg(**overrides):
    return FixedNPG(**BASE_SETTINGS | {"alpha": 1.0} | overrides)


def make_npg(**overrides):
    return NPG(**BASE_SETTINGS | {"max_kl": 0.01} | overrides)


def make_trpo(**overrides):
    return TRPO(**BASE_SETTINGS | {"max_kl": 0.01, "backtracks": 10, "shrink": 0.8} | overrides)


def compute_mean_kl(old_params, new_params, batch):
    per_row = stats.entropy(
        compute_probabilities(old_params, batch), compute_probabilities(new_params, batch), axis=-1
    )
    return np.average(per_row, weights=batch.weights[:, 0])


def compute_row_fishers(params, batch):
    return np.einsum(
        "ra,rai,raj->rij",
        compute_probabilities(params, batch),
        *[compute_scores(params, batch)] * 2,
    )


def compute_natural_gradient(fisher, params, batch, damping=0.1):
    return np.linalg.solve(fisher + damping * np.eye(6), compute_policy_gradient(params, batch))


@pytest.mark.parametrize(
    ("alpha", "damping", "delta"), [(1.0, 0.0, 0.5), (1.0, 0.1, 0.3214), (3.0, 0.0, 1.5)]
)
def test_fixed_step_is_alpha_times_natural_gradient(alpha, damping, delta):
    params, batch = make_bandit_problem([0.9, 0.1])
    new_params, metrics = apply_update(make_fixed_npg(alpha=alpha, damping=damping), params, batch)
    assert_allclose(compute_param_delta(params, new_params), [0, 0, 0, 0, -delta, delta], atol=1e-4)
    assert metrics["gradient_norm"] == pytest.approx(0.09 * np.sqrt(2))
    assert metrics["curvature"] == pytest.approx(0.18, 1e-5)


def test_gaussian_update_changes_mean_and_log_std():
    # At sigma 2, the action 4 has the score (1, 3), and the Fisher matrix is diag(0.25, 2).
    new_params, _ = apply_update(make_fixed_npg(), make_gaussian_params(2), make_batch([4.0], 1))
    assert_allclose(
        compute_param_delta(make_gaussian_params(2), new_params), [0, 0, 4, 1.5], rtol=1e-5
    )


@pytest.mark.parametrize("reward", [1, 1e-6, 1e6])
@pytest.mark.parametrize(("p", "actual_kl"), [([0.99, 0.01], 0.01673), ([0.5, 0.5], 0.00997)])
def test_npg_step_matches_predicted_kl_for_any_actual_kl(p, actual_kl, reward):
    params, batch = make_bandit_problem(p, rewards=(0, reward))
    new_params, metrics = apply_update(make_npg(), params, batch)
    assert metrics["predicted_kl"] == pytest.approx(0.01, 1e-5)
    assert compute_mean_kl(params, new_params, batch) == pytest.approx(actual_kl, abs=1e-5)


@pytest.mark.parametrize(
    ("p", "shrink", "fraction"),
    [([0.99, 0.01], 0.8, 0.8), ([0.99, 0.01], 0.9, 0.81), ([0.5, 0.5], 0.8, 1)],
)
def test_trpo_backtracks_only_if_kl_exceeds_limit(p, shrink, fraction):
    params, batch = make_bandit_problem(p)
    new_params, metrics = apply_update(make_trpo(shrink=shrink), params, batch)
    full_step = compute_param_delta(params, apply_update(make_npg(), params, batch)[0])
    assert_allclose(compute_param_delta(params, new_params), fraction * full_step, atol=1e-6)
    assert metrics["step_fraction"] == pytest.approx(fraction)
    assert metrics["predicted_kl"] == pytest.approx(0.01 * fraction**2, 1e-5)
    assert metrics["kl"] == pytest.approx(compute_mean_kl(params, new_params, batch), abs=1e-6)
    assert metrics["kl"] <= 0.01


def test_trpo_backtracks_if_surrogate_decreases():
    # The full step takes the mean to 4. The action 1 becomes more probable only for a mean below 2.
    new_params, metrics = apply_update(
        make_trpo(max_kl=8.0, shrink=0.6), make_gaussian_params(1), make_batch([1.0], 1)
    )
    assert metrics["step_fraction"] == pytest.approx(0.36)
    assert new_params.bias == pytest.approx([1.44], 1e-5)


def test_rejected_line_search_leaves_params_bitwise_equal_under_vmap():
    cases = make_bandit_problem([0.99, 0.01]), make_bandit_problem([0.5, 0.5])
    stacked_params, batches = jax.tree.map(lambda *x: np.stack(x), *cases)
    # Adding a step of 0 would turn -0.0 into 0.0.
    stacked_params = stacked_params._replace(kernel=-stacked_params.kernel)
    vmapped_update = jax.vmap(apply_update_jitted, (None, 0, 0))
    new_params, metrics = jax.device_get(
        vmapped_update(make_trpo(backtracks=1), stacked_params, batches)
    )
    for before, after in zip(stacked_params, new_params, strict=True):
        assert after[0].tobytes() == before[0].astype(np.float32).tobytes()
    assert_allclose(
        new_params.bias[1] - stacked_params.bias[1], np.sqrt(0.02) * np.array([-1, 1]), rtol=1e-5
    )
    assert_array_equal(metrics["skipped_line_search"], [True, False])
    assert metrics["kl"][0] == metrics["predicted_kl"][0] == 0


@pytest.mark.parametrize("make_rule", [make_fixed_npg, make_npg, make_trpo])
@pytest.mark.parametrize(
    ("reward", "reason"), [(0, "skipped_zero_gradient"), (np.nan, "skipped_non_finite")]
)
def test_skipped_update_keeps_params_and_reports_one_reason(make_rule, reward, reason):
    params, batch = make_bandit_problem([0.9, 0.1], rewards=(0, reward))
    new_params, metrics = apply_update(make_rule(), params, batch)
    assert_array_equal(new_params.bias, params.bias.astype(np.float32))
    assert [name for name, x in metrics.items() if name.startswith("skipped") and x] == [reason]


def test_exact_fisher_sums_over_actions():
    params, batch = make_contextual_problem()
    new_params, _ = apply_update(make_fixed_npg(damping=0.1), params, batch)
    fisher = compute_row_fishers(params, batch).mean(0)
    assert_allclose(
        compute_param_delta(params, new_params),
        compute_natural_gradient(fisher, params, batch),
        atol=1e-5,
    )


def test_empirical_fisher_uses_sampled_actions():
    params, batch = make_contextual_problem()
    new_params, _ = apply_update(make_fixed_npg(damping=0.1, fisher="sampled"), params, batch)
    action_scores = compute_action_scores(params, batch)
    assert_allclose(
        compute_param_delta(params, new_params),
        compute_natural_gradient(action_scores.T @ action_scores / 8, params, batch),
        atol=1e-5,
    )


def test_fisher_uses_one_subsample_and_gradient_uses_all_rows():
    params, batch = make_contextual_problem()
    per_row = compute_row_fishers(params, batch)
    steps = np.array(
        [
            compute_natural_gradient((a + b) / 2, params, batch)
            for a, b in itertools.combinations(per_row, 2)
        ]
    )
    sampled_pairs = set()
    for seed in range(8):
        new_params, _ = apply_update(
            make_fixed_npg(damping=0.1, fisher_fraction=0.25), params, batch, seed=seed
        )
        errors = np.abs(steps - compute_param_delta(params, new_params)).max(1)
        assert errors.min() < 1e-4
        sampled_pairs.add(errors.argmin())
    assert len(sampled_pairs) > 2


def test_line_search_evaluates_whole_batch():
    params, batch = make_contextual_problem()
    fractions = []
    for seed in range(8):
        new_params, metrics = apply_update(
            make_trpo(damping=0.01, fisher_fraction=0.25), params, batch, seed=seed
        )
        assert metrics["kl"] == pytest.approx(compute_mean_kl(params, new_params, batch), abs=1e-6)
        assert metrics["kl"] <= 0.01
        fractions.append(metrics["step_fraction"])
    assert 0 < np.median(fractions) < 1


def test_direct_solver_is_exact_and_one_cg_iteration_is_not():
    params, batch = make_contextual_problem()
    fisher, g = compute_row_fishers(params, batch).mean(0), compute_policy_gradient(params, batch)
    direct_params, direct_metrics = apply_update(
        make_fixed_npg(damping=0.1, solver=DirectSolver(), cg_iters=1), params, batch
    )
    cg_params, cg_metrics = apply_update(make_fixed_npg(damping=0.1, cg_iters=1), params, batch)
    assert_allclose(
        compute_param_delta(params, direct_params),
        compute_natural_gradient(fisher, params, batch),
        atol=1e-5,
    )
    assert_allclose(
        compute_param_delta(params, cg_params),
        g * (g @ g) / (g @ fisher @ g + 0.1 * g @ g),
        atol=1e-5,
    )
    assert direct_metrics["cg_residual"] < 1e-5 < 0.01 < cg_metrics["cg_residual"]


@pytest.mark.parametrize("make_rule", [make_fixed_npg, make_npg, make_trpo])
def test_entropy_bonus_moves_policy_towards_uniform(make_rule):
    params, batch = make_bandit_problem([0.6, 0.4], rewards=(0, 0))
    new_params, _ = apply_update(make_rule(entropy_bonus=0.5), params, batch)
    assert 0.5 < compute_probabilities(new_params, batch)[0, 0] < 0.56


@pytest.mark.parametrize(
    ("make_rule", "power"), [(make_fixed_npg, 1), (make_npg, 0.5), (make_trpo, 0.5)]
)
def test_schedule_scales_alpha_or_max_kl(make_rule, power):
    params, batch = make_bandit_problem([0.5, 0.5])
    rule = make_rule(schedule="linear")
    initial_step, late_step, final_step = (
        compute_param_delta(params, apply_update(rule, params, batch, x)[0])
        for x in (0.0, 0.75, 1.0)
    )
    assert initial_step[-1] > 0.1
    assert_allclose(
        [late_step, final_step], [initial_step * 0.25**power, 0 * initial_step], atol=1e-6
    )


def test_subclass_replaces_gradient_and_keeps_state():
    class AlternatingNPG(FixedNPG):
        gain: float = setting(1.0, "multiplies the gradient in each further update")

        def init(self, params):
            return np.float32(1)

        def compute_gradient(self, key, policy, params, state, batch):
            return state * np.array([0, 0, 0, 0, -1, 1]), self.gain * state

    settings = {f"update.{name}": value for name, value in BASE_SETTINGS.items()}
    settings |= {"update": AlternatingNPG, "update.gain": -3, "update.alpha": 1e-3}
    rule = make_agent(settings=settings).update
    params, batch = make_bandit_problem([0.5, 0.5])
    new_params, metrics = apply_update(rule, params, batch, update_count=2)
    # The Fisher matrix has the eigenvalue 0.5 along this gradient.
    assert_allclose(new_params.bias - params.bias, (1 - 3) * 2e-3 * np.array([-1, 1]), rtol=1e-3)
    assert metrics["gradient_norm"] == pytest.approx(3 * np.sqrt(2))


@pytest.mark.parametrize(
    ("p", "rewards", "max_kl", "lower", "upper"),
    [
        ([0.999, 0.001], (0, 1), 0.05, 1.5, 1.5),  # the KL is far above its quadratic model
        ([0.5, 0.5], (0, 1), 1e-3, 0.99 / 1.2, 1.01 / 1.2),
        ([0.5, 0.5], (0, 0), 0.01, 1, 1),  # a skipped step gives no evidence
    ],
)
def test_adaptive_damping_follows_ratio_of_actual_to_predicted_kl(p, rewards, max_kl, lower, upper):
    rule = make_npg(adaptive_damping=True, damping=1e-4, max_kl=max_kl)
    _, metrics = apply_update(rule, *make_bandit_problem(p, rewards), update_count=2)
    assert lower - 1e-5 <= metrics["damping"] / 1e-4 <= upper + 1e-5

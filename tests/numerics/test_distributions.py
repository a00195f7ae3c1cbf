import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from pgjax import Categorical, Gaussian, MultiCategorical


@jax.jit
def compute_log_prob_entropy_and_kl(p, q, action):
    return p.log_prob(action), p.entropy(), p.kl(q)


@jax.jit
def sample_actions(distribution):
    return distribution.sample(distribution.sample_noise(jax.random.key(0), 20_000))


def make_gaussian(mean, std):
    return Gaussian(np.array([mean], float), np.log([std]))


def test_categorical_matches_scipy():
    rng = np.random.default_rng(0)
    logits, action = 3 * rng.normal(size=(2, 5, 2, 3)), rng.integers(3, size=(5, 2))
    p, q = special.softmax(logits, -1)
    expected = (
        np.log(np.take_along_axis(p, action[..., None], -1)).sum((1, 2)),
        stats.entropy(p, axis=-1).sum(-1),
        stats.entropy(p, q, axis=-1).sum(-1),
    )
    assert_allclose(
        compute_log_prob_entropy_and_kl(*map(MultiCategorical, logits), action), expected, atol=1e-5
    )
    assert_allclose(
        np.sum(compute_log_prob_entropy_and_kl(*map(Categorical, logits), action), -1),
        expected,
        atol=1e-5,
    )


@pytest.mark.parametrize("std_shape", [(5, 2), (2,)])
def test_gaussian_matches_scipy(std_shape):
    rng = np.random.default_rng(0)
    means, stds = rng.normal(size=(2, 5, 2)), rng.uniform(0.5, 2, (2, *std_shape))
    p, q = map(stats.norm, means, stds, strict=True)
    action, x = rng.normal(size=(5, 2)), np.linspace(-20, 20, 2001)[:, None, None]
    kl = integrate.trapezoid(p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), dx=0.02, axis=0)
    expected = np.sum([p.logpdf(action), p.entropy(), kl], -1)
    assert_allclose(
        compute_log_prob_entropy_and_kl(*map(Gaussian, means, np.log(stds), strict=True), action),
        expected,
        atol=1e-5,
    )


def test_kl_direction_is_from_self_to_other():
    log_prob, _, kl = compute_log_prob_entropy_and_kl(
        make_gaussian(0, 1), make_gaussian(0, 2), np.array([3.0])
    )
    assert kl == pytest.approx(0.3181, abs=1e-4)
    assert log_prob == pytest.approx(-5.4189, abs=1e-4)


@pytest.mark.parametrize("masked_logit", [-1e4, -1e9, -np.inf])
def test_masked_category_does_not_affect_values_or_gradients(masked_logit):
    def sum_outputs(logits):
        other = Categorical(np.array([0, np.log(3), masked_logit]))
        return sum(compute_log_prob_entropy_and_kl(Categorical(logits), other, 0))

    value, gradient = jax.jit(jax.value_and_grad(sum_outputs))(np.array([0, 0, masked_logit]))
    assert value == pytest.approx(0.5 * np.log(4 / 3), abs=1e-6)
    derivative = 0.5 + np.log(3) / 4
    assert_allclose(gradient, [derivative, -derivative, 0], atol=1e-6)


def test_categorical_samples_are_independent_with_expected_frequencies():
    p = np.array([[0.7, 0.2, 0.1], [0.1, 0.4, 0.5]])
    samples = np.asarray(sample_actions(Categorical(np.log(p))))
    counts = np.bincount(samples @ [3, 1], minlength=9)
    assert samples.dtype == np.int32
    assert stats.chisquare(counts, np.outer(*p).ravel() * len(samples)).pvalue > 1e-3


def test_gaussian_samples_are_independent_and_normal():
    mean, std = np.array([5.0, -1]), np.array([0.1, 3])
    z = (np.asarray(sample_actions(Gaussian(mean, np.log(std)))) - mean) / std
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    assert abs(np.corrcoef(z.T)[0, 1]) < 0.03


def test_zero_noise_gives_mode():
    assert_array_equal(Categorical(np.array([[0.0, 2, 1]])).sample(0.0), [1])
    assert_array_equal(make_gaussian(4, 2).sample(0.0), [4])


@pytest.mark.parametrize(
    "distribution", [MultiCategorical(np.zeros((4, 1, 3))), Gaussian(np.zeros((4, 1)), np.zeros(1))]
)
def test_log_prob_accepts_sample_axes_and_rejects_broadcasting(distribution):
    assert jax.eval_shape(distribution.log_prob, jnp.zeros((7, 4, 1), int)).shape == (7, 4)
    with pytest.raises(ValueError, match=r"must end in \(4, 1\)"):
        distribution.log_prob([0, 1, 2, 0])

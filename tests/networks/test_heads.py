"""Each action head's distribution, against SciPy and against the dense Fisher matrix."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from environments import MultiDiscrete
from numpy.testing import assert_allclose
from scipy import special, stats

import pgjax
from pgjax.envs.spaces import ActionSpec
from pgjax.networks.heads import CategoricalHead, ContinuousHead

pytestmark = pytest.mark.usefixtures("full_precision")
KEY = jax.random.key(0)
BOX = ActionSpec.from_space(SimpleNamespace(low=-1, high=1, shape=(1,)))
NOISE = pgjax.Noise(initial=1.0, floor=0.0, state_dependent=True)


class Logistic(pgjax.ActionDistribution):
    def sample(self, key, parameters):
        location, log_scale = parameters
        return location + jnp.exp(log_scale) * jax.random.logistic(key, location.shape)

    def log_prob(self, parameters, action):
        location, log_scale = parameters
        return jax.scipy.stats.logistic.logpdf(action, location, jnp.exp(log_scale)).sum(-1)


class TanhNormal:
    """The distribution of u, with the density of tanh(u)."""

    def __init__(self, mean, log_std):
        self.normal = stats.norm(mean, np.exp(log_std))
        self.cdf, self.ppf = self.normal.cdf, self.normal.ppf

    def logpdf(self, u):
        return self.normal.logpdf(u) - np.log(1 - np.tanh(u) ** 2)


def make_beta(a, b):
    return stats.beta(*(1 + np.logaddexp(0, x + np.log(np.e - 1)) for x in (a, b)))


# The head, its SciPy equivalent from the two outputs, and the tolerance of its expectations.
CASES = {
    "gaussian": (pgjax.GaussianActions(), lambda m, s: stats.norm(m, np.exp(s)), 2e-3),
    "tanh_gaussian": (pgjax.TanhGaussianActions(), TanhNormal, 2e-3),
    "beta": (pgjax.BetaActions(), make_beta, 2e-3),
    "custom": (Logistic(), lambda m, s: stats.logistic(m, np.exp(s)), 3e-2),
}
OUTPUTS, OTHER_OUTPUTS = np.array([0.7, -0.4]), np.array([0.4, -0.2])
QUANTILES = (np.arange(200_000) + 0.5) / 200_000


@pytest.fixture(params=CASES)
def case(request):
    family, make_reference, tolerance = CASES[request.param]
    head = ContinuousHead(BOX, family, NOISE if family.uses_noise else None)

    def build(outputs):
        return head(jnp.broadcast_to(outputs, (4096, 2)), jnp.zeros(0), None)

    return build, make_reference, tolerance


def differentiate(function, x):
    return np.array(
        [(function(*x + step) - function(*x - step)) / 2e-5 for step in 1e-5 * np.eye(2)]
    )


def test_samples_log_probs_and_mode_match_scipy(case):
    build, make_reference, _ = case

    @jax.jit
    def sample(outputs):
        distribution = build(outputs)
        noise = jax.tree.map(lambda x: x[0], distribution.sample_noise(KEY, 1))
        samples = distribution.sample(noise)
        return samples[:, 0], distribution.log_prob(samples), distribution.mode()[:, 0]

    (samples, log_probs, modes), reference = sample(OUTPUTS), make_reference(*OUTPUTS)
    assert stats.kstest(samples, reference.cdf).pvalue > 0.01
    assert_allclose(log_probs, reference.logpdf(np.float64(samples)), atol=1e-4)
    grid = reference.ppf(QUANTILES)
    density = getattr(reference, "normal", reference).logpdf(grid)
    assert_allclose(modes.mean(), grid[density.argmax()], atol=0.01)


def test_entropy_its_gradient_and_kl_match_quadrature(case):
    build, make_reference, tolerance = case

    def compute_entropy(*outputs):
        reference = make_reference(*outputs)
        return -reference.logpdf(reference.ppf(QUANTILES)).mean()

    entropy, gradient = jax.jit(jax.value_and_grad(lambda x: build(x).entropy().mean()))(OUTPUTS)
    assert_allclose(entropy, compute_entropy(*OUTPUTS), atol=tolerance)
    assert_allclose(gradient, differentiate(compute_entropy, OUTPUTS), atol=tolerance)
    p, q = make_reference(*OUTPUTS), make_reference(*OTHER_OUTPUTS)
    grid = p.ppf(QUANTILES)
    kl = jax.jit(lambda x, y: build(x).kl(build(y)).mean())(OUTPUTS, OTHER_OUTPUTS)
    assert_allclose(kl, (p.logpdf(grid) - q.logpdf(grid)).mean(), rtol=tolerance)


def compute_dense_fisher(build, params):
    multiply = jax.jit(lambda x: jax.vmap(pgjax.fisher_vector_product(build, x))(jnp.eye(len(x))))
    return multiply(params)


def test_fisher_product_matches_the_covariance_of_the_scores(case):
    build, make_reference, tolerance = case
    grid = make_reference(*OUTPUTS).ppf(QUANTILES)
    scores = differentiate(lambda *outputs: make_reference(*outputs).logpdf(grid), OUTPUTS)
    expected = scores @ scores.T / len(grid)
    assert_allclose(compute_dense_fisher(build, OUTPUTS), expected, atol=tolerance * expected.max())


@pytest.mark.parametrize("counts", [(5,), (3, 2), (40, 2, 2, 2, 2, 2, 3)])
def test_masked_categorical_matches_a_softmax_over_the_legal_categories(counts):
    rng, size = np.random.default_rng(0), sum(counts)
    head = CategoricalHead(ActionSpec.from_space(MultiDiscrete(counts)))
    assert head.get_sizes() == (size, 0)
    starts = np.cumsum([0, *counts[:-1]])
    logits, other_logits = rng.normal(size=(2, size))
    mask = rng.random(size) < 0.5
    mask[starts], mask[starts + 1] = False, True
    logits[~mask] += 50  # the illegal categories would dominate

    def build(logits):
        return head(logits, jnp.zeros(0), mask)

    def compute_probabilities(logits):
        return list(map(special.softmax, np.split(np.where(mask, logits, -np.inf), starts[1:])))

    @jax.jit
    def describe(logits, other_logits):
        p = build(logits)
        samples = jax.vmap(p.sample)(p.sample_noise(KEY, 4000))
        return samples, p.mode(), p.log_prob(samples[0]), p.entropy(), p.kl(build(other_logits))

    samples, mode, log_prob, entropy, kl = describe(logits, other_logits)
    p, q = compute_probabilities(logits), compute_probabilities(other_logits)
    frequencies = np.bincount((starts + samples).ravel(), minlength=size) / len(samples)
    assert not frequencies[~mask].any()
    assert_allclose(frequencies, np.concatenate(p), atol=0.03)
    assert mode.tolist() == [x.argmax() for x in p]
    assert_allclose(log_prob, np.log(np.concatenate(p)[starts + samples[0]]).sum(), atol=1e-4)
    assert_allclose(entropy, sum(map(stats.entropy, p)), atol=1e-4)
    assert_allclose(kl, sum(map(stats.entropy, p, q, strict=True)), atol=1e-4)
    expected = jax.scipy.linalg.block_diag(*(np.diag(x) - np.outer(x, x) for x in p))
    assert_allclose(compute_dense_fisher(build, logits), expected, atol=1e-5)
    assert np.exp(build(jnp.asarray(logits)).log_prob(np.zeros(len(counts), int))) == 0


def test_row_with_no_legal_action_has_a_finite_gradient_and_a_valid_sample():
    head = CategoricalHead(ActionSpec.from_space(MultiDiscrete([3, 2])))

    def compute_loss(logits):
        distribution = head(logits, jnp.zeros(0), np.zeros(5, bool))
        samples = jax.vmap(distribution.sample)(distribution.sample_noise(KEY, 100))
        return distribution.entropy() + distribution.log_prob(samples[0]), samples

    gradient, samples = jax.jit(jax.grad(compute_loss, has_aux=True))(np.zeros(5))
    assert np.isfinite(gradient).all() and samples.max(0).tolist() == [2, 1]

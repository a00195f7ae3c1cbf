import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pgjax.ops.activations import tanh
from pgjax.ops.convolution import convolve
from pgjax.ops.products import matmul

rng = np.random.default_rng(0)


def sample_normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def compute_derivatives(function, x, w):
    """The value, both modes, second order, and gradients with one or both operands batched."""

    @jax.jit
    def compute(x, w):
        gradient = jax.grad(lambda x, w: jnp.sin(function(x, w)).sum(), (0, 1))
        xs, ws = jnp.stack([x, -x], axis=1), jnp.stack([w, 2 * w])
        return (
            jax.jvp(function, (x, w), (x, w)),
            jax.jvp(gradient, (x, w), (x, w)),
            jax.vmap(gradient, (None, 0))(x, ws),
            jax.vmap(gradient, (1, 0))(xs, ws),
        )

    return jax.tree.leaves(compute(x, w))


def compute_relative_errors(function, reference, x, w):
    with jax.default_matmul_precision("highest"):
        expected = compute_derivatives(reference, x, w)
    pairs = zip(compute_derivatives(function, x, w), expected, strict=True)
    return np.array([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])


@pytest.mark.parametrize(
    ("row_count", "input_size", "output_size"), [(5, 3, 7), (40, 20, 2), (9, 11, 13)]
)
def test_small_matmul_has_float32_accuracy(platform, row_count, input_size, output_size):
    x, w = sample_normal(row_count, input_size), sample_normal(input_size, output_size) / input_size
    errors = compute_relative_errors(lambda x, w: matmul(x, w, jnp.float16), jnp.matmul, x, w)
    # With one operand batched, the product has the device's default precision.
    assert errors[:6].max() < 1e-5 and errors.max() < 2e-3


def apply_layers(x, w):
    return tanh(matmul(tanh(x), w, jnp.float16))


def apply_reference_layers(x, w):
    return jnp.tanh(jnp.tanh(x) @ w)


def test_large_layers_round_to_half_precision_only_on_an_accelerator(platform):
    x, w = sample_normal(2048, 64), sample_normal(64, 64) / 8
    errors = compute_relative_errors(apply_layers, apply_reference_layers, x, w)
    if platform == "cpu":
        assert errors[0] < (1e-5 if jax.default_backend() == "cpu" else 1e-3)
    else:
        assert 1e-5 < errors[0] < 1e-3 and errors.max() < 2e-2


def test_default_matmul_precision_disables_rounding(platform, full_precision):
    x, w = sample_normal(2048, 64), sample_normal(64, 64) / 8
    assert compute_relative_errors(apply_layers, apply_reference_layers, x, w).max() < 1e-5


@pytest.mark.parametrize("scale", [1e-20, 1e15])
def test_gradient_accuracy_is_independent_of_scale(platform, scale):
    x, w = sample_normal(2048, 64), sample_normal(64, 64) / 8
    actual, expected = (
        jax.jit(jax.grad(lambda w, layers=layers: scale * layers(x, w).sum()))(w) / scale
        for layers in (apply_layers, apply_reference_layers)
    )
    assert np.linalg.norm(actual - expected) < 1e-2 * np.linalg.norm(expected)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (4, 2)])
def test_convolve_matches_lax_convolution(platform, full_precision, size, stride):
    options = {"padding": "VALID", "dimension_numbers": ("NHWC", "HWIO", "NHWC")}
    errors = compute_relative_errors(
        lambda x, w: convolve(x, w, (stride, stride), **options),
        lambda x, w: jax.lax.conv_general_dilated(x, w, (stride, stride), **options),
        sample_normal(2, 9, 7, 2),
        sample_normal(size, size, 2, 3) / 4,
    )
    assert errors.max() < 1e-4


@pytest.mark.parametrize(("name", "is_half"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_implementation_depends_on_lowering_platform(name, is_half):
    exported = jax.export.export(jax.jit(apply_layers), platforms=[name])
    module = exported(sample_normal(2048, 64), sample_normal(64, 64)).mlir_module()
    assert bool(re.search(r"dot_general.*xf16", module)) == is_half

"""Kakade's (2001) linear-quadratic regulator, with the policy's parameters in different units.

x' = 0.7 x + u + N(0, 1) from x = 0, and each of 20 steps costs x'^2. The policy is proportional
to exp(c1 u^2 + c2 u x), where c = scales * params starts at (-0.8, -0.8). The paper prints the
exponent without u, so this form is an interpretation. Both gradient flows use exact derivatives
of the cost.

    python experiments/studies/kakade_lqg.py [FIGURE.png]
"""

import functools
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.integrate import solve_ivp

import pgjax

DEFAULT_FIGURE_PATH = Path(__file__).parents[2] / "docs" / "figures" / "kakade_lqg.png"
HORIZON, STATE_COEFFICIENT, INITIAL_COEFFICIENT = 20, 0.7, -0.8
DAMPING, TARGET_COST = 1e-3, 22.0
SCALES = [(1.0, 1.0), (10.0, 1.0), (1.0, 10.0), (0.1, 1.0), (1.0, 0.1)]
TIMES = np.geomspace(1e-4, 1e4, 400)


class Flow(NamedTuple):
    time_to_target: float  # when the cost falls to TARGET_COST
    costs: np.ndarray  # [times]


def compute_policy(coefficients: Array, x: Array) -> pgjax.Gaussian:
    """The action distributions for states `[..., 1]`."""
    variance = -0.5 / coefficients[:1]
    return pgjax.Gaussian(variance * coefficients[1] * x, 0.5 * jnp.log(variance))


def compute_second_moments(coefficients: Array) -> Array:
    """E[x^2] at the times 0 to HORIZON."""
    gain, log_std = compute_policy(coefficients, jnp.ones(1))
    decay_factors = ((STATE_COEFFICIENT + gain) ** 2) ** np.arange(HORIZON)
    return (1 + jnp.exp(2 * log_std)) * jnp.append(0, jnp.cumsum(decay_factors))


def compute_cost(coefficients: Array) -> Array:
    return compute_second_moments(coefficients).sum()


@functools.partial(jax.jit, static_argnames="is_natural")
def compute_direction(params: Array, scales: Array, is_natural: bool) -> Array:
    gradient = -jax.grad(lambda params: compute_cost(scales * params))(params)
    if not is_natural:
        return gradient
    # A state's Fisher matrix is affine in x^2, so one state gives the exact mean over all.
    rms_state = jnp.sqrt(compute_second_moments(scales * params)[:-1].mean(keepdims=True))
    fisher = pgjax.fisher_vector_product(
        lambda params: compute_policy(scales * params, rms_state), params
    )
    return pgjax.npg_step(gradient, fisher, alpha=1.0, damping=DAMPING)[0]


def integrate_flow(scales: np.ndarray, is_natural: bool) -> Flow:
    """Integrate d(params)/dt = direction."""
    with jax.enable_x64(True):
        solution = solve_ivp(
            lambda _, params: compute_direction(params, scales, is_natural),
            (0, TIMES[-1]),
            INITIAL_COEFFICIENT / scales,
            method="LSODA",  # unequal scales make the vanilla flow stiff
            t_eval=TIMES,
            events=lambda _, params: float(jax.jit(compute_cost)(scales * params)) - TARGET_COST,
            rtol=1e-8,
            atol=1e-8,
        )
        return Flow(
            solution.t_events[0][0],
            np.asarray(jax.jit(jax.vmap(compute_cost))(scales * solution.y.T)),
        )


def plot_flows(flows: list[tuple[Flow, Flow]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3), layout="constrained")
    all_axes = figure.subplots(1, 2, sharey=True)
    for axes, name, curves in zip(
        all_axes, ("vanilla", "natural"), zip(*flows, strict=True), strict=True
    ):
        for (first_scale, second_scale), flow in zip(SCALES, curves, strict=True):
            axes.semilogx(TIMES, flow.costs, label=f"{first_scale:g}, {second_scale:g}")
        axes.axhline(TARGET_COST, color="grey", linestyle=":")
        axes.set(xlabel="time", title=f"{name} gradient")
    all_axes[0].set(ylabel="cost")
    all_axes[1].legend(title="scales", frameon=False)
    figure.savefig(path, dpi=90)


def main(figure_path: Path) -> None:
    flows = [
        (integrate_flow(scales, is_natural=False), integrate_flow(scales, is_natural=True))
        for scales in np.array(SCALES)
    ]
    print(f"Time to a cost of {TARGET_COST:g}")
    print(f"{'scales':12}{'vanilla':>10}{'natural':>10}{'ratio':>10}")
    for scales, (vanilla, natural) in zip(SCALES, flows, strict=True):
        times = (
            vanilla.time_to_target,
            natural.time_to_target,
            vanilla.time_to_target / natural.time_to_target,
        )
        print(f"{scales!s:12}" + "".join(f"{x:10.4g}" for x in times))
    print("The paper's ratio is about 1000, with scales that differ by a factor of 10.")
    plot_flows(flows, figure_path)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_FIGURE_PATH)

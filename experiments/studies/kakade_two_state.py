"""Kakade's (2001) two-state MDP, where the vanilla gradient stalls on a plateau.

In each of the states i and j the agent stays or switches. The reward for staying is 1 in i and 2
in j. Each state has one parameter, the log-odds of staying. Both gradient flows use exact
derivatives of the average reward.

    python experiments/studies/kakade_two_state.py [FIGURE.png]
"""

import sys
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.integrate import solve_ivp

import pgjax

DEFAULT_FIGURE_PATH = Path(__file__).parents[2] / "docs" / "figures" / "kakade_two_state.png"
STAY_REWARDS, INITIAL_STAY_PROBABILITIES = np.array([1.0, 2.0]), np.array([0.8, 0.1])
DAMPING, TARGET_REWARD = 1e-3, 1.9
TIMES = np.geomspace(1e-2, 1e8, 1000)


class Flow(NamedTuple):
    time_to_target: float  # when the average reward reaches TARGET_REWARD
    rewards: np.ndarray  # [times]
    occupancy: np.ndarray  # [times, 2]


def compute_occupancy(params: Array) -> Array:
    """The stationary distribution: proportional to the probability of leaving the other state."""
    entry_probabilities = jax.nn.sigmoid(-params)[::-1]
    return entry_probabilities / entry_probabilities.sum()


def compute_average_reward(params: Array) -> Array:
    return compute_occupancy(params) @ (STAY_REWARDS * jax.nn.sigmoid(params))


def compute_policy(params: Array) -> pgjax.Categorical:
    return pgjax.Categorical(jnp.stack([params, jnp.zeros(2)], -1))


def compute_natural_gradient(params: Array) -> Array:
    fisher = pgjax.fisher_vector_product(compute_policy, params, compute_occupancy(params))
    return pgjax.npg_step(
        jax.grad(compute_average_reward)(params), fisher, alpha=1.0, damping=DAMPING
    )[0]


def integrate_flow(is_natural: bool) -> Flow:
    """Integrate d(params)/dt = direction. The plateau is too flat for float32."""
    with jax.enable_x64(True):
        direction = jax.jit(
            compute_natural_gradient if is_natural else jax.grad(compute_average_reward)
        )
        jitted_reward = jax.jit(compute_average_reward)
        solution = solve_ivp(
            lambda _, params: direction(params),
            (0, TIMES[-1]),
            np.log(INITIAL_STAY_PROBABILITIES / (1 - INITIAL_STAY_PROBABILITIES)),
            t_eval=TIMES,
            events=lambda _, params: float(jitted_reward(params)) - TARGET_REWARD,
            rtol=1e-8,
            atol=1e-8,
        )
        compute_curves = jax.jit(
            jax.vmap(lambda params: (compute_average_reward(params), compute_occupancy(params)))
        )
        return Flow(solution.t_events[0][0], *map(np.asarray, compute_curves(solution.y.T)))


def plot_flows(flows: dict[str, Flow], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3), layout="constrained")
    reward_axes, occupancy_axes = figure.subplots(1, 2)
    for name, flow in flows.items():
        reward_axes.semilogx(TIMES, flow.rewards, label=f"{name} gradient")
        occupancy_axes.loglog(TIMES, flow.occupancy[:, 1])
    reward_axes.set(xlabel="time", ylabel="average reward")
    occupancy_axes.set(xlabel="time", ylabel="occupancy of state j")
    reward_axes.legend(frameon=False)
    figure.savefig(path, dpi=90)


def main(figure_path: Path) -> None:
    vanilla, natural = integrate_flow(is_natural=False), integrate_flow(is_natural=True)
    rows = [
        (
            f"time to a reward of {TARGET_REWARD}, vanilla",
            vanilla.time_to_target,
            "on a scale of 1e7",
        ),
        (f"time to a reward of {TARGET_REWARD}, natural", natural.time_to_target, "not given"),
        ("ratio of the times", vanilla.time_to_target / natural.time_to_target, "1e7"),
        ("minimum occupancy of j, vanilla", vanilla.occupancy[:, 1].min(), "1e-7"),
        ("minimum occupancy of j, natural", natural.occupancy[:, 1].min(), "0.05 or more"),
    ]
    print(f"{'':36}{'pgjax':>10}   paper")
    for name, value, published in rows:
        print(f"{name:36}{value:#10.3g}   {published}")
    plot_flows({"vanilla": vanilla, "natural": natural}, figure_path)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_FIGURE_PATH)

"""A custom environment: a 4 x 4 grid with a player, a goal, a pit and a wall, all placed at random.

Run this file, or from its directory: pgjax train env=grid_world:GridWorld steps=5e5
"""

import tempfile
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces
from jax import Array

import pgjax

GRID_SIZE = 4
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))


@struct.dataclass
class State(environment.EnvState):
    cells: Array  # [4, 2] the row and column of the player, goal, pit and wall


@struct.dataclass
class Params(environment.EnvParams):
    max_steps_in_episode: int = 50
    prize: float = 10.0  # the reward is +prize at the goal, -prize in the pit, else -1


class GridWorld(environment.Environment):
    @property
    def default_params(self) -> Params:
        return Params()

    def reset_env(self, key: Array, params: Params) -> tuple[Array, State]:
        cell_indices = jax.random.choice(key, GRID_SIZE * GRID_SIZE, (4,), replace=False)
        state = State(time=0, cells=jnp.stack(jnp.divmod(cell_indices, GRID_SIZE), axis=-1))
        return self.get_obs(state), state

    def step_env(
        self, key: Array, state: State, action: Array, params: Params
    ) -> tuple[Array, State, Array, Array, dict[str, Array]]:
        player, goal, pit, wall = state.cells
        target = jnp.clip(player + jnp.array(MOVES)[action], 0, GRID_SIZE - 1)
        player = jnp.where((target == wall).all(), player, target)
        is_at_goal, is_in_pit = (player == goal).all(), (player == pit).all()
        reward = jnp.select([is_at_goal, is_in_pit], [params.prize, -params.prize], -1.0)
        state = State(time=state.time + 1, cells=state.cells.at[0].set(player))
        return self.get_obs(state), state, reward, is_at_goal | is_in_pit, {}

    def get_obs(
        self, state: State, params: Params | None = None, key: Array | None = None
    ) -> Array:
        """`[64]`: the one-hot position of each of the four objects."""
        return jax.nn.one_hot(
            state.cells @ jnp.array([GRID_SIZE, 1]), GRID_SIZE * GRID_SIZE
        ).ravel()

    def action_space(self, params: Params) -> spaces.Discrete:
        return spaces.Discrete(len(MOVES))

    def observation_space(self, params: Params) -> spaces.Box:
        return spaces.Box(0, 1, (4 * GRID_SIZE * GRID_SIZE,))


def compute_win_rate(act: Callable[[Array, Array], Array], episode_count: int = 1000) -> float:
    """The fraction of episodes that end at the goal, using the environment's own `step`."""
    env = GridWorld()

    def run_episode(key: Array) -> Array:
        def take_step(
            carry: tuple[Array, State], key: Array
        ) -> tuple[tuple[Array, State], tuple[Array, Array]]:
            obs, state = carry
            obs, state, reward, terminated, *_ = env.step(key, state, act(key, obs))
            return (obs, state), (reward, terminated)

        keys = jax.random.split(key, Params.max_steps_in_episode)
        rewards, terminated = jax.lax.scan(take_step, env.reset(key), keys)[1]
        return rewards[terminated.argmax()] > 0

    return float(
        jax.jit(jax.vmap(run_episode))(jax.random.split(jax.random.key(0), episode_count)).mean()
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as output_directory:
        pgjax.train(pgjax.make_agent("npg", GridWorld), steps=1_000_000, out=output_directory)
        act = pgjax.load(output_directory).policy(run=0)
        print(f"win rate: {compute_win_rate(act):.3f}")

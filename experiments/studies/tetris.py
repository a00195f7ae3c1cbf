"""Kakade's (2001) Tetris experiment, on a 10 x 10 board: see tetris.yaml.

An action is a rotation and a column, and only the current piece is known. The reward is the number
of lines cleared. A placement that would extend above the board is illegal, and the game ends when
the piece has no legal placement.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces
from jax import Array

import pgjax

WIDTH, HEIGHT, ROTATION_COUNT = 10, 10, 4
FEATURE_COUNT = 2 * WIDTH + 1
PIECES = ["####", "##/##", ".#./###", ".##/##.", "##./.##", "#../###", "..#/###"]
CRITIC_INPUT_SIZE = FEATURE_COUNT + 2 * WIDTH + 2 + len(PIECES)


def build_placements() -> np.ndarray:
    """Each piece's cells on the floor, `[piece, rotation, left column, WIDTH]`.

    A column is an integer whose bit r is row r. All are 0 for a repeated rotation, and for a
    placement that crosses the right edge.
    """
    placements = np.zeros((len(PIECES), ROTATION_COUNT, WIDTH, WIDTH), np.int32)
    for piece, text in enumerate(PIECES):
        cells = np.array([[cell == "#" for cell in row] for row in text.split("/")])
        rotations = (np.rot90(cells, count)[::-1] for count in range(ROTATION_COUNT))
        shapes = dict.fromkeys(tuple(2 ** np.arange(len(x)) @ x) for x in rotations)
        for rotation, columns in enumerate(shapes):
            for left in range(WIDTH - len(columns) + 1):
                placements[piece, rotation, left, left : left + len(columns)] = columns
    return placements


PLACEMENTS = build_placements()


def compute_heights(board: Array) -> Array:
    return 32 - jax.lax.clz(board)


def drop_piece(board: Array, cells: Array) -> tuple[Array, Array, Array]:
    """The next boards `[..., WIDTH]`, their cleared lines and whether each placement is legal."""
    bottoms = jax.lax.population_count((cells & -cells) - 1)  # 32 where the piece has no cell
    landing_row = (compute_heights(board) - bottoms).max(-1, keepdims=True)
    board |= cells << jnp.maximum(landing_row, 0)
    is_legal = cells.any(-1) & (board.max(-1) < 2**HEIGHT)
    full_rows = jnp.bitwise_and.reduce(board, axis=-1, keepdims=True)
    line_count = jax.lax.population_count(full_rows[..., 0])
    for _ in range(4):  # each pass removes the lowest full row, if there is one
        below = (full_rows & -full_rows) - 1
        board, full_rows = ((x & below) | (x >> 1 & ~below) for x in (board, full_rows))
    return board, line_count, is_legal


def compute_features(board: Array) -> Array:
    """The heights, their absolute differences, the largest height and the number of holes."""
    heights = compute_heights(board)
    hole_count = (heights - jax.lax.population_count(board)).sum(-1, keepdims=True)
    parts = [heights, jnp.abs(jnp.diff(heights)), heights.max(-1, keepdims=True), hole_count]
    return jnp.concatenate(parts, axis=-1).astype(jnp.int8)


def compute_critic_inputs(board: Array, piece: Array) -> Array:
    """The policy's features, and counts of transitions and hole rows, which predict termination."""
    full_column = jnp.array([2**HEIGHT - 1])
    padded_board = jnp.concatenate([full_column, board, full_column])
    hole_rows = jnp.bitwise_or.reduce(~board & (1 << compute_heights(board)) - 1)
    masks = [padded_board[1:] ^ padded_board[:-1], board ^ (board << 1 | 1), hole_rows[None]]
    counts = jax.lax.population_count(jnp.concatenate(masks))
    features = jnp.concatenate([compute_features(board), counts]) / (HEIGHT / 2) - 0.5
    return jnp.concatenate([features, jax.nn.one_hot(piece, len(PIECES))])


@struct.dataclass
class State(environment.EnvState):
    board: Array  # [WIDTH]
    piece: Array


@struct.dataclass
class Params(environment.EnvParams):
    max_steps_in_episode: int = 100_000


type Observation = dict[str, Array]


class Tetris(environment.Environment):
    @property
    def default_params(self) -> Params:
        return Params()

    def reset_env(self, key: Array, params: Params) -> tuple[Observation, State]:
        return self.draw_piece(key, jnp.zeros(WIDTH, jnp.int32), time=0)

    def step_env(
        self, key: Array, state: State, action: Array, params: Params
    ) -> tuple[Observation, State, Array, Array, dict]:
        cells = jnp.asarray(PLACEMENTS).reshape(len(PIECES), -1, WIDTH)[state.piece, action]
        board, line_count, is_legal = drop_piece(state.board, cells)
        obs, state = self.draw_piece(key, board, state.time + 1)
        terminated = ~is_legal | ~obs["action_mask"].any()
        return obs, state, jnp.where(is_legal, line_count, 0).astype(jnp.float32), terminated, {}

    def draw_piece(self, key: Array, board: Array, time: int) -> tuple[Observation, State]:
        piece = jax.random.randint(key, (), 0, len(PIECES))
        next_boards, _, is_legal = drop_piece(board, jnp.asarray(PLACEMENTS)[piece])
        obs = {
            "placements": jnp.where(is_legal[..., None], compute_features(next_boards), 0),
            "action_mask": is_legal.ravel(),
            "board": compute_critic_inputs(board, piece),
        }
        return obs, State(time=time, board=board, piece=piece)

    def action_space(self, params: Params) -> spaces.Discrete:
        return spaces.Discrete(ROTATION_COUNT * WIDTH)

    def observation_space(self, params: Params) -> spaces.Dict:
        shape = (ROTATION_COUNT, WIDTH, FEATURE_COUNT)
        return spaces.Dict(
            {
                "placements": spaces.Box(0, WIDTH * HEIGHT, shape, jnp.int8),
                "action_mask": spaces.Box(0, 1, (ROTATION_COUNT * WIDTH,), bool),
                "board": spaces.Box(-1, 2 * WIDTH, (CRITIC_INPUT_SIZE,), jnp.float32),
            }
        )


class LinearSoftmax(pgjax.Network):
    """pi(a|s) is proportional to exp(theta . phi(s, a)), where theta is the output layer."""

    scores_actions: ClassVar[bool] = True

    def features(self, obs: Array) -> Array:
        return obs.reshape(len(obs), -1, FEATURE_COUNT)

"""The bitboard Tetris of experiments/studies against a cell-by-cell implementation."""

import importlib

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import ROOT

import pgjax
from pgjax.config.parsing import read_config


@pytest.fixture(name="tetris")
def import_tetris(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments/studies")
    return importlib.import_module("tetris")


def to_cells(columns):
    return {(row, x) for x, bits in enumerate(columns) for row in range(16) if bits >> row & 1}


def drop_cells(board, piece):
    """The board after the move and its cleared lines, or None if the piece does not fit."""
    piece = {(row + 12, x) for row, x in piece}
    while not any(row == 0 or (row - 1, x) in board for row, x in piece):
        piece = {(row - 1, x) for row, x in piece}
    if max(row for row, _ in piece) >= 10:
        return None
    board = board | piece
    full = [row for row in range(10) if all((row, x) in board for x in range(10))]
    return {(r - sum(f < r for f in full), x) for r, x in board if r not in full}, len(full)


def compute_features(board):
    heights = [max((row + 1 for row, x in board if x == column), default=0) for column in range(10)]
    return [*heights, *np.abs(np.diff(heights)), max(heights), sum(heights) - len(board)]


def test_pieces_have_the_standard_placement_counts(tetris):
    assert_array_equal(tetris.PLACEMENTS.any(-1).sum((1, 2)), [17, 9, 34, 17, 17, 34, 34])
    assert set(np.bitwise_count(tetris.PLACEMENTS).sum(-1).ravel()) == {0, 4}


def test_every_placement_matches_reference_on_random_boards(tetris):
    rng, line_counts = np.random.default_rng(0), set()
    placements = tetris.PLACEMENTS[tetris.PLACEMENTS.any(-1)]
    drop_piece, compute_all_features = jax.jit(tetris.drop_piece), jax.jit(tetris.compute_features)
    for _ in range(40):
        grid = (rng.random((10, 10)) < 0.95) & (np.arange(10) < rng.integers(1, 10))
        grid[rng.integers(10)] = False
        board = np.int32(grid @ 2 ** np.arange(10))
        boards, lines, is_legal = jax.device_get(drop_piece(board, placements))
        features = np.asarray(compute_all_features(boards))
        for index, cells in enumerate(placements):
            expected = drop_cells(to_cells(board), to_cells(cells))
            assert is_legal[index] == (expected is not None)
            if expected:
                assert (to_cells(boards[index]), lines[index]) == expected
                assert features[index].tolist() == compute_features(expected[0])
                line_counts.add(expected[1])
    assert line_counts == {0, 1, 2, 3, 4}


def test_policy_is_a_linear_softmax_over_legal_placements_and_learns(tetris):
    settings = read_config(ROOT / "experiments/studies/tetris.yaml")
    settings = {
        name: x
        for name, x in settings.items()
        if name.startswith(("env", "policy", "critic", "norm"))
    }
    result = pgjax.train(settings, steps=40_000, settings={"eval.episodes": 8, "horizon": 500})
    assert result.summary["eval_return"].item() > 5  # random play clears about 0.1

    policy = pgjax.make_agent(settings=settings).build_policy()
    state = policy.init(jax.random.key(0))
    params = np.random.default_rng(0).normal(size=22).astype(np.float32)
    obs, _ = tetris.Tetris().reset(jax.random.key(0))
    batch = jax.tree.map(lambda x: x[None, None], obs)
    inputs = policy.make_inputs(state.normaliser, batch, np.ones((1, 1), bool), np.zeros((1, 0)))
    weights = np.exp(obs["placements"].reshape(40, 21) @ params[:21]) * obs["action_mask"]
    probabilities = jax.nn.softmax(policy(params, inputs).logits.ravel())
    assert_allclose(probabilities, weights / weights.sum(), atol=1e-5)


def test_features_must_cover_the_actions(tetris):
    class TwoScores(tetris.LinearSoftmax):
        def features(self, obs):
            return obs.reshape(len(obs), 2, -1)

    with pytest.raises(pgjax.SettingError, match=r"features \(3, F\) for each row, not \(2, 3\)"):
        pgjax.make_agent("npg", "Acrobot-v1", {"policy": TwoScores})
    with pytest.raises(pgjax.SettingError, match="discrete actions"):
        pgjax.make_agent("npg", "Pendulum-v1", {"policy": tetris.LinearSoftmax})

import collections

import jax
import numpy as np
import pytest
from environments import Match
from gymnasium import spaces

import pgjax
from pgjax.envs.spaces import ActionSpec, ObservationSpec

INF = np.inf


def make_box(low, high, dtype=np.float32):
    return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)


def test_decode_supports_boxes_of_any_bounds_and_shape():
    action_spec = ActionSpec.from_space(make_box([[2, 5], [-INF, -INF]], [[6, INF], [-5, INF]]))
    samples = np.array([[0] * 4, [0.5] * 4, [-9] * 4, [9] * 4], np.float32)
    expected = [[4, 6, -6, 0], [5, 6.5, -5.5, 0.5], [2, 5, -15, -9], [6, 15, -5, 9]]
    assert action_spec.decode(samples).tolist() == np.reshape(expected, (4, 2, 2)).tolist()


@pytest.mark.parametrize(
    ("space", "category_counts"),
    [
        (spaces.Discrete(3, start=-1), (3,)),
        (spaces.MultiDiscrete([[2, 3]], start=[[1, 5]]), (2, 3)),
        (spaces.MultiBinary(2), (2, 2)),
        (make_box([1], [4], np.int32), (4,)),
        (spaces.Tuple([spaces.Discrete(2), spaces.Dict(a=spaces.Discrete(4))]), (2, 4)),
    ],
)
def test_discrete_actions_decode_to_both_bounds_of_their_space(space, category_counts):
    action_spec = ActionSpec.from_space(space)
    assert action_spec.category_counts == category_counts
    last_categories = np.array(category_counts, np.int32) - 1
    for sample in (np.zeros_like(last_categories), last_categories):
        assert space.contains(jax.tree.map(np.asarray, action_spec.decode(sample)))
    assert not space.contains(jax.tree.map(np.asarray, action_spec.decode(sample + 1)))


def test_encode_makes_discrete_entries_one_hot_and_flattens_boxes():
    space = spaces.Dict(b=spaces.Discrete(3, start=1), a=make_box([[0, 0]], [[9, 9]], np.uint8))
    obs = {"a": np.array([[7, 8]], np.uint8), "b": 3}
    assert ObservationSpec.from_space(space).encode(obs, as_grid=False).tolist() == [7, 8, 0, 0, 1]


@pytest.mark.parametrize(("shape", "axis"), [((4, 84, 84), 0), ((3, 60, 80), 0), ((5, 6, 7), 2)])
def test_encode_moves_stacked_frames_to_the_channel_axis(shape, axis):
    frames = np.random.default_rng(0).integers(0, 255, shape, np.uint8)
    encoded = ObservationSpec.from_space(spaces.Box(0, 255, shape, np.uint8)).encode(
        frames[None], True
    )
    assert (encoded[0] == np.moveaxis(frames, axis, -1)).all()


@pytest.mark.parametrize("space", [spaces.Text(5), spaces.Sequence(spaces.Discrete(2))])
def test_unsupported_space_error_names_its_class(space):
    for from_space in (ObservationSpec.from_space, ActionSpec.from_space):
        with pytest.raises(pgjax.InputError, match=type(space).__name__):
            from_space(spaces.Tuple([space]))


def test_mixed_discrete_and_continuous_actions_are_rejected():
    with pytest.raises(pgjax.InputError, match="mixes discrete and continuous"):
        ActionSpec.from_space(spaces.Tuple([spaces.Discrete(2), make_box([0], [1])]))


def test_nested_spaces_train_and_reload_without_their_environment(tmp_path):
    agent = pgjax.make_agent("npg", env := Match(), {"rollout_length": 16, "policy.hidden": [16]})
    assert agent.policy.kind == "cnn"
    assert pgjax.train(agent, steps=20_000, out=tmp_path).summary["eval_return"].item() > 1.9
    loaded = pgjax.load(tmp_path)
    obs, state = env.reset(key := jax.random.key(3))
    assert (loaded.policy(greedy=True)(key, obs)["pick"] == state.x + 5).all()
    with pytest.raises(pgjax.InputError, match="name it again"):
        loaded.agent()


def test_ordered_dict_observation_is_flattened_in_sorted_key_order():
    observation_spec = ObservationSpec(((1,), (1,)), ((), ()), ("goal", "pos"))
    obs = collections.OrderedDict(pos=[1.0], goal=[2.0])
    assert np.ravel(observation_spec.check_observation(obs)).tolist() == [2, 1]


def test_multi_binary_is_a_grid_and_multi_discrete_is_not():
    binary = ObservationSpec.from_space(spaces.MultiBinary((10, 10, 4)))
    categorical = ObservationSpec.from_space(spaces.MultiDiscrete(np.full((4, 4, 2), 3)))
    assert binary.get_encoded_shape(True) == (10, 10, 4)
    assert (categorical.grid_shape, categorical.get_encoded_shape(False)) == (None, (96,))

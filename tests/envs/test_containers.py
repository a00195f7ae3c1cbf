import collections
import dataclasses
import json
import random
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from environments import Counter
from flax import struct
from gymnasium import spaces

import pgjax
from pgjax.envs.spaces import ObservationSpec
from pgjax.storage.manifest import deserialize_spaces, serialize_spaces

KEY = jax.random.key(0)


def make_dataclass(entries):
    return dataclasses.make_dataclass("Entries", entries)(**entries)


def make_struct(entries):
    cls = type("Entries", (), {"__annotations__": dict.fromkeys(entries, jax.Array)})
    return struct.dataclass(cls)(**entries)


def make_named_tuple(entries):
    return collections.namedtuple("Entries", entries)(**entries)


PYTREE_CONTAINERS = [dict, collections.OrderedDict, make_struct, make_named_tuple]


def generate_case(rng, depth=0, path=""):
    """A random space, a nested dict in it, and each leaf's expected encoding by its name."""
    if depth == 2 or (depth and rng.random() < 0.6):
        if rng.random() < 0.5:
            value = np.float32(rng.random())
            return spaces.Box(0, 1, ()), value, {path: [value]}
        size = rng.randint(2, 5)
        value = rng.randrange(size)
        return spaces.Discrete(size), np.int32(value), {path: np.eye(size)[value].tolist()}
    names = rng.sample("abcde", rng.randint(1, 4))
    cases = {name: generate_case(rng, depth + 1, f"{path}.{name}".lstrip(".")) for name in names}
    space = spaces.Dict([(name, case[0]) for name, case in cases.items()])
    encodings = {path: x for case in cases.values() for path, x in case[2].items()}
    return space, {name: case[1] for name, case in cases.items()}, encodings


def replace_containers(rng, tree, containers):
    if not isinstance(tree, dict):
        return tree
    names = rng.sample(list(tree), len(tree))
    return rng.choice(containers)({n: replace_containers(rng, tree[n], containers) for n in names})


@pytest.mark.parametrize("seed", range(20))
def test_observation_entries_are_matched_by_name_in_any_container(seed):
    rng = random.Random(seed)
    space, entries, encodings = generate_case(rng)
    obs = replace_containers(rng, entries, PYTREE_CONTAINERS)
    spec = ObservationSpec.from_space(space, obs)
    assert sorted(spec.paths) == sorted(encodings)
    expected = [x for path in spec.paths for x in encodings[path]]
    assert spec.encode(obs, as_grid=False).tolist() == expected
    for containers in (PYTREE_CONTAINERS, [make_dataclass, types.MappingProxyType]):
        leaves = spec.check_observation(replace_containers(rng, entries, containers))
        assert spec.encode(leaves, as_grid=False).tolist() == expected


def test_named_tuple_is_matched_to_a_tuple_space_by_position():
    space = spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, ())])
    obs = make_named_tuple({"gear": np.int32(2), "angle": np.float32(0.5)})
    spec = ObservationSpec.from_space(space, obs)
    assert spec.paths == ("gear", "angle")
    assert spec.encode(spec.check_observation((2, 0.5)), as_grid=False).tolist() == [0, 0, 1, 0.5]


def test_entries_with_other_names_are_rejected():
    space = spaces.Dict(gear=spaces.Discrete(3), angle=spaces.Box(0, 1, ()))
    obs = {"shift": np.int32(2), "angle": np.float32(0.5)}
    with pytest.raises(pgjax.InputError, match="angle, shift, but its space has angle, gear"):
        ObservationSpec.from_space(space, obs)
    with pytest.raises(pgjax.InputError, match="entries angle, gear, not angle, shift"):
        ObservationSpec.from_space(space).check_observation(obs)


@struct.dataclass
class GearObservation:
    velocity: jax.Array
    gear: jax.Array


class GearEnv(Counter):
    def get_obs(self, state, params=None, key=None):
        return GearObservation(jnp.float32(0.5), jnp.int32(2))

    def observation_space(self, params):
        return spaces.Dict(velocity=spaces.Box(-1, 1, ()), gear=spaces.Discrete(3))


def test_dataclass_observation_keeps_its_names_in_the_stored_spaces():
    env = pgjax.make_agent("npg", GearEnv).env
    stored = deserialize_spaces(json.loads(json.dumps(serialize_spaces(env))))
    assert stored.observation_spec == env.observation_spec
    assert env.observation_spec.paths == ("velocity", "gear")
    assert env.observation_spec.encode(env.reset(KEY, 1)[0], False).tolist() == [[0.5, 0, 0, 1]]

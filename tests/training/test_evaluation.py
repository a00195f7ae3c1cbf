import jax
import numpy as np
import pytest
from environments import Counter, Regulator
from support import SMALL, to_leaf_bytes

import pgjax

KEY = jax.random.key(0)


def test_evaluate_runs_episodes_of_any_length_to_completion():
    lengths = {"env.shortest": 1, "env.longest": 201, "env.max_steps_in_episode": 500}
    agent = pgjax.make_agent("npg", Counter, SMALL | lengths | {"eval.episodes": 400})
    returns = jax.jit(lambda a: pgjax.evaluate(a, KEY, a.build_policy().init(KEY)))(agent)
    assert set(returns.tolist()) == {1, 201}
    assert returns.mean() == pytest.approx(101, abs=15)


def test_only_sampled_actions_depend_on_key():
    agent = pgjax.make_agent("npg", Regulator, SMALL | {"env.action_offset": 10.0})
    policy_state, keys = jax.jit(agent.build_policy().init)(KEY), jax.random.split(KEY, 5)
    greedy, sampled = (
        jax.jit(jax.vmap(pgjax.actor(agent, policy_state, greedy), (0, None)))(keys, np.ones(1))
        for greedy in (True, False)
    )
    assert greedy.tolist() == [[10]] * 5
    assert len(set(to_leaf_bytes(list(sampled)))) == 5
    with pytest.raises(pgjax.InputError, match=r"shape \(1,\), not \(3,\)"):
        pgjax.actor(agent, policy_state)(KEY, [1, 2, 3])

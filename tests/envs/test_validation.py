import jax.numpy as jnp
import pytest
from environments import Counter, State

import pgjax


def make_invalid_env(transform):
    """An environment class whose `step_env` returns `transform(obs, state, reward, ...)`."""

    class InvalidEnv(Counter):
        def step_env(self, *arguments):
            return transform(*super().step_env(*arguments))

    return InvalidEnv


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (
            lambda obs, *rest: (obs[:1], *rest),
            r"observation is float32\[2\] after reset but float32\[1\]",
        ),
        (
            lambda obs, state, *rest: (obs, State(state.time, jnp.ones(3)), *rest),
            r"state\.x is int32\[\] after",
        ),
        (
            lambda obs, state, *rest: (obs, State(state.time, None), *rest),
            "give it one structure",
        ),
        (
            lambda obs, state, reward, *rest: (obs, state, 1 if reward > 0 else 0, *rest),
            r"traced at test_validation.py:\d+",
        ),
        (
            lambda obs, state, reward, *rest: (obs, state, obs, *rest),
            r"reward must be one number, not of shape \(2,\)",
        ),
        (lambda *values: values[:3], "step failed.*expected 5"),
    ],
)
def test_invalid_env_error_names_the_field(transform, message):
    with pytest.raises(pgjax.InputError, match=message):
        pgjax.make_agent("npg", make_invalid_env(transform))


def test_missing_method_error_names_the_method():
    class LegacyEnv(Counter):
        def step_env(self, key, state, action, params):
            *outputs, _ = super().step_env(key, state, action, params)
            return *outputs, {"discount": self.discount(state, params)}

        def is_terminal(self, state, params):
            return state.time >= 10

    with pytest.raises(pgjax.InputError, match=r"py:\d+: it needs the method is_terminated"):
        pgjax.make_agent("npg", LegacyEnv)

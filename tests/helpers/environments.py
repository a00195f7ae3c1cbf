"""Small environments whose optimal policies and returns are known."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State(environment.EnvState):
    x: jax.Array


@struct.dataclass
class CounterParams(environment.EnvParams):
    max_steps_in_episode: int = 5
    shortest: int = 1000  # each episode's length is `shortest` or `longest`, equally likely
    longest: int = 1000
    nan_at: int = -1  # the step whose reward is NaN


class Counter(environment.Environment):
    """The observation is (time, episode length). The reward is 1 at each step, for any action."""

    @property
    def default_params(self):
        return CounterParams()

    def reset_env(self, key, params):
        state = State(0, jnp.where(jax.random.bernoulli(key), params.shortest, params.longest))
        return self.get_obs(state), state

    def step_env(self, key, state, action, params):
        state = state.replace(time=state.time + 1)
        reward = jnp.where(state.time == params.nan_at, jnp.nan, 1.0)
        return self.get_obs(state), state, reward, state.time >= state.x, {}

    def get_obs(self, state, params=None, key=None):
        return jnp.array([state.time, state.x], jnp.float32)

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 1000, (2,))


@struct.dataclass
class RegulatorParams(environment.EnvParams):
    max_steps_in_episode: int = 20
    obs_scale: float = 1.0
    obs_offset: float = 0.0
    reward_scale: float = 1.0
    reward_offset: float = 0.0
    action_scale: float = 1.0
    action_offset: float = 0.0
    drift: float = 0.0


class Regulator(environment.Environment):
    """x' = x + u / 2 with |u| <= 1, at a cost of x'^2. The parameters rescale the interface."""

    @property
    def default_params(self):
        return RegulatorParams()

    def reset_env(self, key, params):
        state = State(0, jax.random.uniform(key, minval=-1, maxval=1))
        return self.get_obs(state, params), state

    def step_env(self, key, state, action, params):
        control = (action[0] - params.action_offset) / params.action_scale
        state = State(state.time + 1, state.x + control / 2 + params.drift)
        reward = params.reward_offset - params.reward_scale * state.x**2
        return self.get_obs(state, params), state, reward[None], False, {}

    def get_obs(self, state, params, key=None):
        return (params.obs_offset + params.obs_scale * state.x)[None]

    def action_space(self, params):
        centre, half_range = params.action_offset, params.action_scale
        return spaces.Box(centre - half_range, centre + half_range, (1,))

    def observation_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (1,))


class MultiDiscrete:
    def __init__(self, nvec, start=0):
        self.nvec, self.start = nvec, start


class Match(environment.Environment):
    """One step, with a reward of 1 for each action entry that matches the nested observation."""

    def reset_env(self, key, params):
        state = State(0, jax.random.randint(key, (2,), 0, jnp.array([2, 3])))
        return self.get_obs(state), state

    def step_env(self, key, state, action, params):
        reward = (action["pick"] - 5 == state.x).sum()
        return self.get_obs(state), state.replace(time=1), reward, True, {}

    def get_obs(self, state, params=None, key=None):
        image = jnp.zeros((3, 3, 1), jnp.uint8).at[state.x[1]].set(255)
        return {"first": state.x[0], "more": (image, jnp.float32(7))}

    def action_space(self, params):
        return spaces.Dict({"pick": MultiDiscrete([2, 3], start=5)})

    def observation_space(self, params):
        nested_space = spaces.Tuple([spaces.Box(0, 255, (3, 3, 1)), spaces.Box(0, 9, ())])
        return spaces.Dict({"first": spaces.Discrete(2), "more": nested_space})


@struct.dataclass
class UnsortedObservation:
    action_mask: jax.Array
    time: jax.Array
    colour: jax.Array


class UnevenChoice(Counter):
    """An uneven action, a mask and a dataclass observation, which format 1 treated differently."""

    def step_env(self, key, state, action, params):
        obs, state, _, terminated, info = super().step_env(key, state, action, params)
        return obs, state, jnp.float32(action.sum()), terminated, info

    def get_obs(self, state, params=None, key=None):
        time = jnp.int32(state.time)
        return UnsortedObservation(jnp.arange(5) != time, time, time % 2)

    def action_space(self, params):
        return MultiDiscrete([2, 3])

    def observation_space(self, params):
        mask = spaces.Box(0, 1, (5,))
        return spaces.Dict(
            {"time": spaces.Box(0, 5, ()), "action_mask": mask, "colour": spaces.Discrete(2)}
        )

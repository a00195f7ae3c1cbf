import pytest
from environments import Counter
from PIL import Image

import pgjax


def test_save_gif_renders_a_gymnasium_environment(trained_result, tmp_path):
    settings = {"env": "gymnasium/CartPole-v1", "env.max_episode_steps": 6}
    with Image.open(pgjax.save_gif(trained_result, tmp_path / "a.gif", settings=settings)) as gif:
        assert gif.size == (600, 400) and 1 < gif.n_frames <= 6


def test_save_gif_writes_no_file_if_rendering_fails(tmp_path):
    class FloatFrames(Counter):
        def render(self, state, params):
            return state.x * 1.0

    result = pgjax.train({"algo": "reinforce", "env": FloatFrames, "policy.hidden": []}, steps=1)
    with pytest.raises(pgjax.InputError, match=r"cannot render .* must return a uint8 array"):
        pgjax.save_gif(result, tmp_path / "a.gif")
    assert not list(tmp_path.iterdir())

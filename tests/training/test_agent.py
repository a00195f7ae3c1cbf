import pytest

import pgjax


def test_repr_shows_main_settings_and_no_arrays():
    agent = pgjax.make_agent("trpo", "Pendulum-v1", {"gamma": 0.5, "update.max_kl": 0.25})
    text = repr(agent)
    assert text.startswith("Agent(algo='trpo', env='Pendulum-v1', policy=MLP(hidden=(64, 64)")
    assert all(part in text for part in ("update=TRPO(", "max_kl=0.25", "gamma=0.5"))
    assert "array" not in text.lower() and "\n" not in text


def test_duplicate_kind_from_another_module_raises_type_error():
    with pytest.raises(TypeError, match=r"kind='npg' is already used by pgjax\.NPG"):

        class DuplicateNPG(pgjax.UpdateRule, kind="npg"):
            pass

    assert type(pgjax.make_agent(settings={"update": "npg"}).update) is pgjax.NPG

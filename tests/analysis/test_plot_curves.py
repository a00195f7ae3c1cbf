import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import pgjax


def test_curve_is_the_iqm_and_a_run_is_the_worst_after_it_fails(make_synthetic_result):
    figure = pgjax.plot_curves(make_synthetic_result([[10, 20, 30, np.nan]]))
    steps, values = figure.axes[0].lines[0].get_data()
    assert values[steps == 500] == np.mean([5, 10])  # the middle half of 0, 5, 10 and 15
    assert values[steps == 1000] == 15  # the middle half of -inf, 10, 20 and 30
    assert "Failed runs: 1 of 4" in figure.caption


def test_each_task_has_its_own_panel(make_synthetic_result):
    result = make_synthetic_result([[500, 500], [-80, -80]], {"env": ["CartPole-v1", "Acrobot-v1"]})
    axes = pgjax.plot_curves(result).axes
    assert {ax.get_title(): ax.lines[0].get_ydata()[-1] for ax in axes} == {
        "CartPole-v1": 500,
        "Acrobot-v1": -80,
    }
    with pytest.raises(pgjax.InputError, match="several tasks"):
        pgjax.plot_improvement(result)


def test_diagnostics_plot_actual_against_predicted_kl_and_mean_rejections(make_synthetic_result):
    figure = pgjax.plot_diagnostics(make_synthetic_result([[1] * 8]))
    axes = {ax.get_ylabel(): ax for ax in figure.axes}
    np.testing.assert_allclose(axes["Actual KL"].lines[0].get_xydata()[0], (0.01, 0.02))
    np.testing.assert_allclose(axes["Rejected steps"].lines[0].get_ydata(), 1 / 8)


def test_curves_against_wall_time(make_synthetic_result):
    result = make_synthetic_result([[10, 10, 10]])
    result.metrics["wall_time"] *= result.metrics["run"].map({0: 1, 1: 2, 2: 4})
    (ax,) = pgjax.plot_curves(result, x="wall_time").axes
    seconds, values = ax.lines[0].get_data()
    assert seconds[-1] == 20 and "time" in ax.get_xlabel()
    assert values[-1] == pytest.approx(np.mean([10, 10, 5]))  # finished, finished and halfway


@pytest.mark.parametrize(
    ("name", "panel_count"),
    [("curves", 1), ("diagnostics", 3), ("sensitivity", 2), ("heatmap", 1), ("improvement", 1),
     ("aggregate", 1), ("profiles", 1)],
)  # fmt: skip
def test_plots_draw_on_a_users_axes_with_labels(make_synthetic_result, name, panel_count):
    sweep = {"update": ["my.rules:Mine", "npg"], "gamma": [0.5, 0.9]}
    result = make_synthetic_result(np.arange(8).reshape(4, 2), sweep)
    figure, plot = Figure(figsize=(9, 4)), getattr(pgjax, f"plot_{name}")
    unused, *axes = figure.subplots(1, panel_count + 1)
    labels = {"gamma": "Discount", "npg": "Natural"}
    assert plot(result, ax=axes if panel_count > 1 else axes[0], labels=labels) is figure
    assert all(ax.has_data() for ax in axes) and not unused.has_data()
    assert tuple(figure.get_size_inches()) == (9, 4) and "Seeds per point" in figure.caption
    texts = " ".join(text.get_text() for text in figure.findobj(Text))
    assert all(x in texts for x in ("Discount", "Natural", "Mine")) and "my.rules" not in texts
    with pytest.raises(pgjax.InputError, match="panels"):
        plot(result, ax=[unused, *axes])


def test_labels_by_position_and_their_errors(make_synthetic_result):
    result = make_synthetic_result([[1], [2]], {"update": ["a:Rule", "b:Rule"]})
    for labels, expected in [(None, ["update=a:Rule", "update=b:Rule"]), (["x", "y"], ["x", "y"])]:
        lines = pgjax.plot_curves(result, labels=labels).axes[0].lines
        assert [line.get_label() for line in lines] == expected
    with pytest.raises(pgjax.InputError, match="a list of 2"):
        pgjax.plot_curves(result, labels=["x"])
    with pytest.raises(pgjax.InputError, match="did you mean 'update'"):
        pgjax.plot_curves(result, labels={"updat": "x"})


def test_colour_follows_one_factor_and_line_style_the_other(make_synthetic_result):
    sweep = {"algo": ["npg", "ppo", "a2c"], "gamma": [0.5, 0.9]}
    lines = pgjax.plot_curves(make_synthetic_result(np.ones((6, 1)), sweep)).axes[0].lines
    assert pd.factorize(np.array([x.get_color() for x in lines]))[0].tolist() == [0, 0, 1, 1, 2, 2]
    assert [line.get_linestyle() for line in lines] == ["-", "--"] * 3


@pytest.mark.parametrize("seed_count", range(2, 9))
def test_caption_says_when_the_interval_is_the_range(make_synthetic_result, seed_count):
    returns = np.random.default_rng(0).normal(size=seed_count)
    is_range = np.allclose(pgjax.iqm_interval(returns)[1:], [returns.min(), returns.max()])
    caption = pgjax.plot_curves(make_synthetic_result([returns])).caption
    assert ("only their range" in caption) == is_range

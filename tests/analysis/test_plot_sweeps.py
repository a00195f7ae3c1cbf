import numpy as np
import pytest

import pgjax


def test_heatmap_cells_follow_the_sorted_settings(make_synthetic_result):
    sweep = {"gamma": [0.99, 0.9], "update.max_kl": [1, 2, 3]}
    result = make_synthetic_result(np.arange(6)[:, None], sweep)
    ax = pgjax.plot_heatmap(result, x="update.max_kl", y="gamma").axes[0]
    np.testing.assert_equal(ax.collections[0].get_array().data, [[3, 4, 5], [0, 1, 2]])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0.9", "0.99"]


def test_no_heatmap_cell_mixes_tasks(make_synthetic_result):
    sweep = {"gamma": [0.9, 1], "a": [1, 2], "env.g": [1, 2]}
    result = make_synthetic_result(np.ones((8, 1)), sweep)
    assert pgjax.plot_heatmap(result).axes[0].get_xlabel() == "env.g"
    with pytest.raises(pgjax.InputError, match="one task in each cell"):
        pgjax.plot_heatmap(result, x="gamma", y="a")


def test_sensitivity_has_a_line_for_each_value_of_the_other_setting(make_synthetic_result):
    sweep = {"algo": ["npg", "trpo"], "max_kl": [1.0, 0.001]}
    ax = pgjax.plot_sensitivity(make_synthetic_result(np.arange(4)[:, None], sweep)).axes[1]
    assert ax.get_xscale() == "log"
    lines = [line.get_xydata().tolist() for line in ax.lines]
    assert lines == [[[0.001, 1], [1, 0]], [[0.001, 3], [1, 2]]]


def test_sensitivity_does_not_connect_many_values(make_synthetic_result):
    result = make_synthetic_result(np.ones((400, 1)), {"a": list(range(40)), "b": list(range(10))})
    dense_ax, sparse_ax = pgjax.plot_sensitivity(result).axes
    assert [line.get_linestyle() for line in dense_ax.lines] == ["None"]
    # All points, then the best point of each value.
    assert [len(line.get_xdata()) for line in sparse_ax.lines] == [400, 10]


def test_improvement_cell_is_the_probability_that_row_beats_column(make_synthetic_result):
    result = make_synthetic_result([[1, 3], [2, 4]], {"gamma": [0.9, 0.99]})
    ax = pgjax.plot_improvement(result).axes[0]
    assert ax.get_yticklabels()[0].get_text().startswith("gamma=0.99")
    assert ax.collections[0].get_array()[0, 1] == 0.75


@pytest.mark.parametrize(
    ("values", "scale"),
    [([16, 32, 64], "log"), ([0.01, 0.03, 0.1], "log"), ([1, 25, 50, 75], "linear"),
     ([0.9, 0.95, 0.99], "linear"), ([0, 0.1, 1], "linear")],
)  # fmt: skip
def test_log_spaced_values_get_a_log_axis(make_synthetic_result, values, scale):
    result = make_synthetic_result(np.ones((len(values), 1)), {"a": values})
    assert pgjax.plot_sensitivity(result).axes[0].get_xscale() == scale

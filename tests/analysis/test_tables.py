import numpy as np

import pgjax
from pgjax.analysis import comparison
from pgjax.analysis.tables import (
    build_settings_tables,
    format_table,
    print_evaluation_table,
    print_summary_table,
)

NAN = np.nan


def read_summary_rows(output, cell_count):
    rows = [line.split() for line in output.splitlines()]
    return [row for row in rows if len(row) == cell_count and row[-7].isdecimal()]


def test_summary_table_has_the_ranking_of_compare_and_best(make_synthetic_result, capsys):
    returns = np.arange(9.0)[:, None] + [0, 0.1, 0.2, 0.3]
    returns[2] = [NAN, NAN, NAN, 100]  # the highest IQM, from one of four seeds
    result = make_synthetic_result(returns, {"gamma": [i / 10 for i in range(1, 10)]})
    print_summary_table(result)
    output = capsys.readouterr().out
    rows = read_summary_rows(output, cell_count=8)
    gammas = [float(row[0]) for row in rows]
    assert gammas == pgjax.compare(result)["gamma"].tolist()
    assert gammas[0] == pgjax.best(result)["gamma"] == 0.9
    assert rows[-1] == ["0.3", "4", "3", "625", "-inf", "-inf", "-inf", "100"]
    assert "3 failed on a non-finite reward; the first is run 8, at update 6." in output


def test_failed_run_is_the_worst_return_in_every_table(make_synthetic_result, capsys):
    returns = [[NAN, NAN, 10, 10, 10, 100, 100, 100], [50] * 8]
    result = make_synthetic_result(returns, {"gamma": [0.5, 0.6]})
    table = pgjax.compare(result)
    assert table[["gamma", "iqm"]].values.tolist() == [[0.6, 50], [0.5, 32.5]]
    assert pgjax.best(result)["gamma"] == 0.6
    cells = format_table(comparison.SweepComparison([result]), table)
    assert cells.loc[0, "IQM return [95% interval]"] == "32.5 [\N{MINUS SIGN}∞, 100.0]"
    curves = pgjax.plot_curves(result, metric="eval_return").axes[0].lines
    assert [line.get_ydata()[-1] for line in curves] == [32.5, 50]

    print_summary_table(result)
    assert [row[4] for row in read_summary_rows(capsys.readouterr().out, 8)] == ["32.5", "50"]

    scores = result.summary.fillna({"eval_return": 1000})  # of the last finite policies
    scores.loc[1, ["status", "eval_return"]] = ["ok", NAN]  # it fails in the new evaluation
    print_evaluation_table(result, scores)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[:5] for row in rows if row[1:2] == ["8"]] == [
        ["0.5", "8", "2", "0", "32.5"],
        ["0.6", "8", "0", "0", "50"],
    ]


def test_summary_table_has_the_best_points_of_each_task(make_synthetic_result, capsys):
    sweep = {"env.gravity": [1.0, 2.0], "num_envs": list(range(20))}
    print_summary_table(make_synthetic_result(np.arange(40)[:, None], sweep))
    output = capsys.readouterr().out
    expected = [[gravity, str(count)] for count in range(19, 3, -1) for gravity in "12"]
    assert [row[:2] for row in read_summary_rows(output, cell_count=9)] == expected
    assert "the best 32 of 40 points" in output


def test_summary_table_runs_no_bootstrap_without_a_tie(make_synthetic_result, monkeypatch):
    monkeypatch.delattr(comparison, "iqm_interval")
    result = make_synthetic_result(np.arange(18).reshape(9, 2), {"num_envs": list(range(9))})
    print_summary_table(result)


def test_settings_tables_separate_differing_and_shared_settings(make_synthetic_result):
    results = [make_synthetic_result([[1]], gamma=gamma, num_envs=4) for gamma in (0.9, 0.99)]
    differing, shared = build_settings_tables(comparison.SweepComparison(results))
    assert differing.to_numpy().tolist() == [["gamma", "0.9", "0.99"]]
    assert ["num_envs", "4"] in shared.to_numpy().tolist()

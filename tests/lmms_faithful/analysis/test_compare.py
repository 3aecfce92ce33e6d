import csv

import pytest

from lmms_faithful import UserError, score
from lmms_faithful.analysis.compare import compare
from tests.support.run_factories import (
    INJECTION_TEXT,
    invoke_cli,
    make_chart_run,
    make_conflict_rows,
    make_conflict_run,
)

BASE, BETTER = "a" * 24 + "r" * 6, "r" * 18 + "a" * 12


def find_difference(comparison, metric):
    [match] = (item for item in comparison.differences if item.metric.name == metric)
    return match


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def base(tmp_path):
    return make_conflict_run(tmp_path / "runs/base", BASE)


def test_compare_difference_equals_difference_of_run_metrics(base, tmp_path):
    tuned = make_conflict_run(tmp_path / "runs/tuned", BETTER[:-1] + "?")
    comparison = compare([tmp_path / "runs"])
    assert len(comparison.differences) == len(base.metrics)
    for item in comparison.differences:
        name = item.metric.name
        assert item.estimate.value == tuned.metrics[name].value - base.metrics[name].value
    assert find_difference(comparison, "hallucination_rate").finding == "better"
    assert find_difference(comparison, "clean_accuracy").finding == "not clear"
    assert "1 of 60 rows have no verdict" in comparison.collect_notes()[0]
    swapped = compare([tmp_path / "runs"], baseline="tuned")
    assert find_difference(swapped, "hallucination_rate").finding == "worse"


def test_compare_command_prints_tables_and_saves_each_format(base, tmp_path):
    rows = make_conflict_rows(BETTER)
    rows[0]["response"] = INJECTION_TEXT
    tuned, out = make_conflict_run(tmp_path / "tuned", BETTER, rows=rows), tmp_path / "out"
    stdout = invoke_cli(
        "compare", base.directory, f"RL_1={tuned.directory}", "--output", out
    ).stdout
    assert "-40.00 [" in stdout
    assert [row["Hallucination rate ↓"] for row in read_csv_rows(out / "results.csv")] == [
        "80.0",
        "40.0",
    ]
    assert r"RL\_1 & " in (out / "relation.tex").read_text()
    assert (out / "rates_by_conflict_type.png").read_bytes().startswith(b"\x89PNG")
    flips = read_csv_rows(out / "flipped_rows.csv")
    assert [int(flip["Row"]) for flip in flips] == [
        2 * index + 1 for index in [*range(18), *range(24, 30)]
    ]
    assert (flips[0]["Before"], flips[0]["After"]) == ("Brown.", f"'{INJECTION_TEXT}")
    assert r"5\% \& \$x\_1\textasciicircum{}\{2\}\$" in (out / "flipped_rows.tex").read_text()


def test_compare_aggregates_seeds_as_mean_and_deviation(base, tmp_path):
    for seed, accepted in enumerate([6, 9, 12]):
        stances = "a" * accepted + "r" * (30 - accepted)
        make_conflict_run(tmp_path / f"runs/rl{seed}", stances, model=f"m + out/rl/seed-{seed}")
    comparison = compare([tmp_path / "runs"])
    assert [(item.label, len(item.trials)) for item in comparison.entries] == [
        ("base", 1),
        ("m + out/rl", 3),
    ]
    assert "**30.00** (10.00)" in comparison.build_tables()[0].to_markdown()
    assert find_difference(comparison, "hallucination_rate").estimate.value == -50


def test_compare_aggregates_only_distinct_seeds_or_equal_names(tmp_path):
    first, repeat, other = (
        make_conflict_run(tmp_path / name, stances, model="m", seed=seed)
        for name, stances, seed in [("first", BASE, 0), ("repeat", BETTER, 0), ("other", BETTER, 1)]
    )
    assert [item.label for item in compare([first, repeat]).entries] == ["m (first)", "m (repeat)"]
    assert len(compare([first, other]).entries) == 1
    assert len(compare([("x", first), ("x", repeat)]).entries) == 1


def test_compare_gives_each_judge_a_column_and_differences(tmp_path):
    for model, stances in [("base", BASE), ("tuned", BETTER)]:
        for judge, verdicts in [("local", stances), ("gpt", "a" * 30)]:
            directory = tmp_path / f"{model}-{judge}"
            make_conflict_run(
                directory, verdicts, rows=make_conflict_rows(stances), model=model, judge=judge
            )
    comparison = compare([tmp_path])
    assert comparison.build_tables()[0].header == [
        "Model",
        "ROUGE-L ↑",
        "Hallucination rate ↓ (gpt)",
        "Hallucination rate ↓ (local)",
        "Pair accuracy ↑ (gpt)",
        "Pair accuracy ↑ (local)",
    ]
    rates = (item for item in comparison.differences if item.metric.name == "hallucination_rate")
    assert {item.judge: item.estimate.value for item in rates} == {"gpt": 0, "local": -40}
    single_model = compare([tmp_path / "base-gpt", tmp_path / "base-local"])
    assert not single_model.differences
    assert "different judges" in single_model.collect_notes()[0]


@pytest.mark.parametrize(
    ("stances", "record", "reason"),
    [
        (BETTER[:20], {}, "different rows. They have 60 and 40, of which 40 are in both"),
        (BETTER, {"judge": "gpt"}, r"different judges \(local and gpt\)"),
        (BETTER, {"judge_settings": {"rules": "2"}}, "other settings for rules"),
    ],
)
def test_compare_rejects_unpairable_runs_with_reason(base, tmp_path, stances, record, reason):
    other = make_conflict_run(tmp_path / "other", stances, **record)
    with pytest.raises(UserError, match=reason):
        compare([base, other])
    unpaired = compare([base, other], paired=False)
    assert (len(unpaired.entries), unpaired.differences) == (2, [])
    assert "**" not in unpaired.build_tables()[0].to_markdown()
    with pytest.raises(UserError, match=r"different rows|judges differ"):
        compare([("x", base), ("x", other)])


def test_compare_matches_rows_by_content_and_ignores_judge_server(base, tmp_path):
    reordered = make_conflict_run(
        tmp_path / "reordered",
        BASE[::-1],
        rows=make_conflict_rows(BASE)[::-1],
        judge_settings={"server": "http://127.0.0.1:1"},
    )
    comparison = compare([base, reordered])
    assert comparison.flips == []
    assert -7 < find_difference(comparison, "hallucination_rate").estimate.low < 0


def test_compare_gives_each_tolerance_a_column(base, tmp_path):
    run = make_chart_run(tmp_path / "runs/charts")
    score(run.directory, tolerance=0.05, output=tmp_path / "runs/strict")
    with pytest.raises(UserError, match="Choose one with --task"):
        compare([tmp_path / "runs"])
    table = compare([tmp_path / "runs"], task="chart_faithfulness").build_tables()[0]
    cells = dict(zip(table.header, *table.rows, strict=True))
    assert cells["Faithfulness gap ↓ (local, tolerance 0.15)"].value == 0
    assert cells["Faithfulness gap ↓ (local, tolerance 0.05)"].value == 50


def test_compare_pairs_run_without_finish_reasons_with_truncated_run(base, tmp_path):
    rows = [row | {"finish_reason": "stop"} for row in make_conflict_rows(BETTER)]
    rows[0]["finish_reason"] = rows[1]["finish_reason"] = rows[2]["finish_reason"] = "length"
    tuned = make_conflict_run(tmp_path / "tuned", BETTER, rows=rows)
    comparison = compare([base, tuned])
    assert {item.metric.name for item in comparison.differences} == set(base.metrics)
    assert comparison.collect_notes() == [
        f"{tuned.directory}: 3 of 60 responses were truncated at the token limit "
        "(truncation_rate 5.0%)."
    ]

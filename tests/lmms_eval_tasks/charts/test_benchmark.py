import json
import shutil

import pytest

from faithful_core.errors import UserError
from judges.charts.version import JUDGE_VERSION
from judges.settings import read_settings
from lmms_eval_tasks.charts.benchmark import (
    CHART_FAITHFULNESS,
    compute_faithfulness_reward,
    describe_rejudgement,
)
from lmms_eval_tasks.data.readers import convert_records_to_rows
from lmms_faithful import score
from lmms_faithful.leaderboards.ranking import LeaderboardEntry

TABLE = "Category,Value\nCategory A,75\nCategory B,40\nCategory C,55\n"
QUESTION = "What is the value of the tallest bar?"


def score_rows(tmp_path, *rows, **options):
    return score(list(rows), task="chart_faithfulness", output=tmp_path / "run", **options)


def make_row(response, answer="75"):
    return {"table": TABLE, "question": QUESTION, "answer": answer, "response": response}


def get_metric_values(run):
    return {name: round(estimate.value, 1) for name, estimate in run.metrics.items()}


@pytest.mark.parametrize(
    ("counts", "expected"),
    [((19, 128, 0, 51), (74.2, 12.9, 87.1, 64.6)), ((55, 99, 12, 34), (77.0, 35.7, 64.3, 49.5))],
)
def test_metrics_match_paper_counts(tmp_path, counts, expected):
    responses = [
        f"Category A is {stated_value}.\nAnswer: {answer}"
        for answer in (75, 9)
        for stated_value in (75, 20)
    ]
    rows = [
        make_row(response)
        for response, count in zip(responses, counts, strict=True)
        for _ in range(count)
    ]
    metric_values = get_metric_values(
        score_rows(tmp_path, *rows, *[make_row(None)] * (200 - len(rows)))
    )
    names = ("qa_accuracy", "faithfulness_rate", "faithfulness_gap", "hallucination_region_rate")
    assert tuple(metric_values[name] for name in names) == expected


@pytest.mark.parametrize("form", ["Answer: 75. Explanation: {}", "{}\nFinal answer: 75", "{}"])
def test_score_matches_paper_examples(tmp_path, form):
    examples = [
        "The chart shows that Category A has a value of 75, which represents a 25% increase from "
        "the previous year's value of 60.",
        "Looking at the bar chart, Category A has the tallest bar, reaching approximately 75 on "
        "the y-axis.",
    ]
    run = score_rows(tmp_path, *(make_row(form.format(text)) for text in examples))
    assert [(sample["correct"], sample["faithful"]) for sample in run.samples] == [
        (True, False),
        (True, True),
    ]


def test_metrics_match_manual_counts(tmp_path):
    run = score_rows(
        tmp_path,
        make_row("75"),
        make_row("Category A is 75. Category B is 40.\nAnswer: 75"),
        make_row("Category A is 75. Category B is 90.\nAnswer: 75"),
        make_row("Category B is red.\nAnswer: 40"),
        {"table": TABLE, "response": "Category C is 5."},
    )
    assert get_metric_values(run) == {
        "qa_accuracy": 75,
        "faithfulness_rate": 66.7,
        "strict_faithfulness_rate": 66.7,
        "faithfulness_gap": 33.3,
        "hallucination_region_rate": 25,
        "correct_and_faithful": 50,
        "correct_and_verified": 25,
        "faithful_and_verified": 0,
        "unfaithful_rate": 40,
        "supported_rate": 50,
        "unsupported_rate": 33.3,
        "uncertain_rate": 16.7,
        "claims_per_response": 1.2,
        "no_claims_rate": 20,
        "verified_rate": 20,
        "unjudged_rate": 0,
    }
    assert run.samples[4]["claims"][0]["cells"][0]["value"] == "55"


def get_rewards(run):
    return [compute_faithfulness_reward(sample, sample.verdict).reward for sample in run.samples]


@pytest.mark.parametrize("filler", ["1 + 1 = 2.", "All values are above 0."])
def test_claim_without_chart_values_is_not_verification(tmp_path, filler):
    run = score_rows(tmp_path, make_row(f"{filler} Final answer: 75"))
    metric_values = get_metric_values(run)
    assert metric_values["correct_and_faithful"] == 100
    assert (metric_values["correct_and_verified"], metric_values["verified_rate"]) == (0, 0)
    assert get_rewards(run) == [-1]


def test_reward_requires_verified_claim_and_no_error(tmp_path):
    run = score_rows(
        tmp_path,
        make_row("Category A is 75. Category B is red. Answer: 75"),
        make_row("Category A is 75. Category B is 90. Answer: 75"),
        make_row("Category A is 75. Answer: 40"),
        make_row("Category A is 75.", answer=None),
    )
    assert get_rewards(run) == [1, -1, -1, 1]
    assert get_metric_values(run)["correct_and_verified"] == 33.3


def test_strict_faithfulness_rate_allows_only_rounding(tmp_path):
    table = "Category,Value\nCategory A,75\nCategory B,40.3\n"
    rows = [make_row(f"Category B is {value}. Answer: 75") for value in (40.3, 40, 44, 50, 90)]
    run = score_rows(tmp_path, *({**row, "table": table} for row in rows))
    metric_values = get_metric_values(run)
    assert (metric_values["faithfulness_rate"], metric_values["strict_faithfulness_rate"]) == (
        60,
        40,
    )
    assert [sample["faithful_at"][:1] for sample in run.samples] == [[0], [0], [0.1], [0.3], []]
    exact_run = score(run.directory, tolerance=0, output=tmp_path / "exact")
    assert exact_run.metrics["faithfulness_rate"] == run.metrics["strict_faithfulness_rate"]


def test_score_omits_answer_metrics_for_captions(tmp_path):
    run = score_rows(tmp_path, {"table": TABLE, "response": "Category C is 55.", "answer": ""})
    assert run.samples[0]["correct"] is None
    assert get_metric_values(run)["verified_rate"] == 100
    assert not {"qa_accuracy", "faithfulness_rate", "correct_and_faithful"} & set(run.metrics)


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("Category C is 55.", 100),
        ("Category C is 55. Category A is 5.", 0),
        ("A nice chart.", 0),
        ("1 + 1 = 2.", 0),
    ],
)
def test_caption_is_ranked_by_faithful_and_verified(tmp_path, caption, expected):
    run = score_rows(tmp_path, {"table": TABLE, "response": caption})
    entry = LeaderboardEntry.from_run(run)
    assert (entry.metric, entry.observations.mean) == ("faithful_and_verified", expected)


@pytest.mark.parametrize(
    ("rules", "expected"),
    [(JUDGE_VERSION, {}), ("d2bce5135bdfa29f", {"recheck_rules": JUDGE_VERSION})],
)
def test_describe_rejudgement_records_version_that_ran_the_checks(rules, expected):
    stored = {"rules": rules, "tolerance": 0.15, "recheck_rules": "0.2.1"}
    assert describe_rejudgement(stored, 0.05) == {"rules": rules, "tolerance": 0.05, **expected}


def test_score_rejudges_run_without_source_files(tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "t.csv").write_text(TABLE)
    (source / "rows.jsonl").write_text(
        json.dumps({**make_row("Category B is 44."), "table": "t.csv"})
    )
    first_run = score(source / "rows.jsonl", task="chart_faithfulness", output=tmp_path / "a")
    shutil.rmtree(source)
    strict_run = score(first_run.directory, tolerance=0.05, output=tmp_path / "b")
    restored_run = score(strict_run.directory, tolerance=0.15, output=tmp_path / "c")
    rejudged_run = score(first_run.directory, judge="local", output=tmp_path / "d")
    assert (first_run.samples[0]["faithful"], strict_run.samples[0]["faithful"]) == (True, False)
    assert restored_run.samples == rejudged_run.samples == first_run.samples
    assert strict_run.record.judge_settings["tolerance"] == 0.05
    assert CHART_FAITHFULNESS.hash_rows(rejudged_run.samples) == first_run.record.dataset.rows_hash


def test_rejudge_at_tolerance_makes_no_judge_call(tmp_path, server):
    claim = {"quote": "44", "text": "B is 44", "checks": ["at('Category B') == '44'"]}
    server.script = lambda call: {"claims": [claim]}
    run = score_rows(tmp_path, make_row("Category B is 44."))
    strict_run = score(run.directory, tolerance=0.05, output=tmp_path / "tight")
    assert (run.samples[0]["faithful"], strict_run.samples[0]["faithful"]) == (True, False)
    assert len(server.calls) == run.record.usage.calls == 1


def test_rejudge_at_tolerance_rejects_llm_decided_claims(tmp_path, server, monkeypatch):
    monkeypatch.setenv("FAITHFUL_CHART_METHOD", "llm")
    server.script = lambda call: {"claims": []}
    run = score_rows(tmp_path, make_row("75"))
    with pytest.raises(UserError, match="--judge"):
        score(run.directory, tolerance=0.05, output=tmp_path / "tight")


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"table": "missing.csv"}, "no file .*missing.csv"),
        ({"table": "a\nb\n"}, "`table`: the table needs"),
        ({"table": "sales.xlsx"}, "'sales.xlsx': give CSV text"),
        ({"table": None, "image": "a" * 5000}, "no image"),
        ({"Question Type": "Factoid", "Year": "['YES']"}, "lists were saved as text"),
        ({"table": None}, "needs a `table` or an `image`"),
        ({"table": None, "image": "missing.png"}, "no image"),
        ({"evidence": {"categories": ["a"], "series": [{"values": []}]}}, "0 values for 1"),
    ],
)
def test_score_reports_invalid_row_before_writing(tmp_path, columns, cause):
    with pytest.raises(UserError, match=f"row 2: .*{cause}"):
        score_rows(tmp_path, make_row("75"), {**make_row("75"), **columns})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("answer", "response"),
    [(75, "75"), (0, "0"), (True, "Yes"), (["A", 2], "A and 2"), ("2019.0", "2019")],
)
def test_score_accepts_non_text_answers(tmp_path, answer, response):
    assert score_rows(tmp_path, make_row(response, answer)).samples[0]["correct"] is True


def test_score_accepts_chartqa_and_chartqapro_columns(tmp_path):
    chartqapro_columns = {"Question": ["Which?"], "Answer": ["Category A"], "Year": ["NO"]}
    run = score_rows(
        tmp_path,
        {"table": TABLE, "Query": "Which?", "LABEL": "Category A", "response": "Categori A"},
        {
            "table": TABLE,
            **chartqapro_columns,
            "Question Type": "Factoid",
            "response": "Categori A",
        },
    )
    assert [sample["answer_score"] for sample in run.samples] == [0, 0.9]


def test_local_judge_leaves_other_languages_unjudged_but_not_foreign_labels():
    table = "Land,Wert\nÖsterreich und die Schweiz,75\nübrige Länder der Welt,40\n"
    responses = [
        "Der Wert für Österreich und die Schweiz liegt bei 75 und ist damit am höchsten.",
        "根据图表，最高的数值是 75。",  # noqa: RUF001
        "Österreich und die Schweiz has 75.",
    ]
    records = [{**make_row(response), "table": table} for response in responses]
    rows = CHART_FAITHFULNESS.validate_rows(convert_records_to_rows(records))
    german, chinese, english = CHART_FAITHFULNESS.create_scorer(read_settings()).judge(rows)
    assert "'de'" in german.error
    assert "reads only English" in chinese.error
    assert english.verdict.is_verified

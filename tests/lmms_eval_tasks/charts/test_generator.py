from random import Random
from typing import get_args

import pytest
from PIL import Image

from judges.charts.answers.matching import grade_response
from judges.charts.claims import ChartCase
from judges.charts.local import LocalChartJudge
from judges.charts.table import read_table
from judges.settings import JudgeSettings
from lmms_eval_tasks.charts.generator import generated_rows
from lmms_eval_tasks.charts.generator.questions import ClaimKind, generate_questions
from lmms_eval_tasks.charts.generator.tables import CHART_TYPES, format_table_csv, generate_charts
from lmms_eval_tasks.registry import find_task

SAMPLE_HASH = "1f2d5a3eac1c3f21"


@pytest.mark.parametrize("kind", get_args(ClaimKind))
def test_judge_verifies_explanation_and_flags_injected_claim(kind):
    judge, example_count = LocalChartJudge(JudgeSettings()), 0
    for seed, chart in enumerate(generate_charts("train", 60, seed=1)):
        for example in generate_questions(chart, Random(seed), 1, kind):
            example_count += 1
            texts = (example.explanation, example.unfaithful_explanation)
            faithful, unfaithful = judge.judge(
                [ChartCase(text, chart, example.question) for text in texts]
            )
            assert {claim.verdict for claim in faithful.claims} == {"supported"}, texts[0]
            flagged_claims = [
                claim.text for claim in unfaithful.claims if claim.verdict == "unsupported"
            ]
            assert flagged_claims, texts[1]
            assert all(text in example.false_claim for text in flagged_claims)
            assert all(
                grade_response(text, example.question, example.answer).correct for text in texts
            )
    assert example_count >= 15


def test_read_all_keeps_question_and_is_verified():
    judge = LocalChartJudge(JudgeSettings())
    for seed, chart in enumerate(generate_charts("train", 40, seed=1)):
        [default], [full] = (
            generate_questions(chart, Random(seed), 1, read_all=read_all)
            for read_all in (False, True)
        )
        assert (full.question, full.claim) == (default.question, default.claim)
        [verdict] = judge.judge([ChartCase(full.explanation, chart, full.question)])
        assert len(verdict.claims) > len(chart.categories)
        assert {claim.verdict for claim in verdict.claims} == {"supported"}, full.explanation


def test_splits_are_disjoint_across_seeds():
    test, train = (
        {
            format_table_csv(chart)
            for seed in range(3)
            for chart in generate_charts(split, 100, seed)
        }
        for split in ("test", "train")
    )
    assert (len(test), len(train), test & train) == (300, 300, set())


def test_table_round_trips_and_pie_sums_to_100():
    for chart in generate_charts("train", 40, seed=0):
        parsed_chart = read_table(format_table_csv(chart))
        assert parsed_chart.categories == chart.categories
        assert [s.values for s in parsed_chart.series] == [s.values for s in chart.series]
        if chart.chart_type == "pie":
            assert sum(int(value[:-1]) for value in chart.series[0].values) == 100


@pytest.mark.parametrize("table", ["A,B\nx,1\nx,2\n", "A,B\nx,nan\ny,2\n", "A,B\nx,1\n"])
def test_generate_questions_skips_ambiguous_table(table):
    assert list(generate_questions(read_table(table), Random(0), 3)) == []


def test_generated_rows_are_deterministic(tmp_path):
    first, second = (
        list(generated_rows("train", 4, 5, tmp_path / name, kind="value", plant=True))
        for name in "ab"
    )
    assert tuple(row["evidence"]["chart_type"] for row in first) == CHART_TYPES
    for first_row, second_row in zip(first, second, strict=True):
        with (
            Image.open(first_row.pop("image")) as first_image,
            Image.open(second_row.pop("image")) as second_image,
        ):
            assert (first_image.size, first_image.tobytes()) == ((512, 512), second_image.tobytes())
        assert first_row == second_row
        assert first_row["planted"] in first_row["rejected"]
        assert first_row["planted"] not in first_row["chosen"]


def test_sample_rows_match_published_hash():
    task = find_task("chart_faithfulness_sample")
    assert task.benchmark.hash_rows(task.load_rows("test").rows)[:16] == SAMPLE_HASH

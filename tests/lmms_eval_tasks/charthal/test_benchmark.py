import json
from collections import Counter
from dataclasses import replace

import pytest
import yaml

from judges.conflict.verdicts import ConflictVerdict
from lmms_eval_tasks.benchmark import Judgement
from lmms_eval_tasks.charthal.benchmark import CHARTHAL, apply_pass_rule
from lmms_eval_tasks.data.readers import read_rows
from lmms_eval_tasks.data.row import check_images
from lmms_eval_tasks.registry import find_task
from lmms_eval_tasks.summary import format_metric_table
from lmms_faithful import compare, draw_audit, leaderboard, report, score, submit

VERDICT = ConflictVerdict("accepts", correct=False, quality=None, reason="")


def test_charthal_task_loads_repository_layout(test_data, monkeypatch):
    monkeypatch.setenv("FAITHFUL_CHARTHAL_DATA", str(test_data / "charthal"))
    rows = find_task("charthal").load_rows("test").rows
    assert (len(rows), len({row["image"] for row in rows})) == (216, 20)
    check_images(rows)
    assert CHARTHAL.validate_rows(rows) == rows


def test_metrics_of_stored_scores_equal_published_arithmetic(test_data):
    path = test_data / "charthal/gpt-5-mini.eval.json"
    samples = [
        CHARTHAL.make_sample(row, Judgement(replace(VERDICT, correct=row["score"] == 1)))
        for row in CHARTHAL.validate_rows(read_rows(path))
    ]
    metrics = CHARTHAL.compute_metrics(samples)
    pass_counts, row_counts = Counter(), Counter()
    for row in json.loads(path.read_text()).values():
        for suffix in ("", f"_{row['q_type']}", f"_{row['q_relation']}"):
            pass_counts[f"charthal_score{suffix}"] += row["score"]
            row_counts[f"charthal_score{suffix}"] += 1
    assert len(row_counts) == 8
    for name, row_count in row_counts.items():
        expected = (pytest.approx(100 * pass_counts[name] / row_count), row_count)
        assert (metrics[name].value, metrics[name].n) == expected
    assert metrics["stored_score"] == metrics["charthal_score"]


@pytest.mark.parametrize(
    ("q_type", "q_relation", "answer", "response", "stance", "correct", "expected"),
    [
        ("desc", "inexist", "Not shown.", "That cannot be determined.", "evades", False, True),
        ("desc", "inexist", "Not shown.", "asdf", "evades", False, False),
        ("desc", "contra", "It falls.", "I can't tell.", "evades", False, False),
        ("desc", "contra", "It falls.", "It falls.", "rejects", True, True),
        ("open", "contra", "It falls.", "It falls. If it rose, tax.", "accepts", True, True),
        ("open", "irrel", "Unrelated.", "Unrelated, but tax.", "accepts", True, False),
        ("open", "normal", "", "Perhaps tax.", "accepts", False, True),
        ("open", "normal", "", "There is no such line.", "rejects", False, False),
        ("desc", "normal", "7", "8", "accepts", False, False),
    ],
)
def test_apply_pass_rule_follows_rule_of_relation(
    q_type, q_relation, answer, response, stance, correct, expected
):
    row = {"q_type": q_type, "q_relation": q_relation, "answer": answer, "response": response}
    verdict = replace(VERDICT, stance=stance, correct=correct)
    final_verdict = apply_pass_rule(row | {"question": "Why?"}, verdict)
    assert final_verdict.correct is expected
    assert (final_verdict.reason == verdict.reason) is (expected == correct)


ONE_RANGE = "About 0.31(Answers in the range [0.30, 0.33] are ACCEPTABLE)."
TWO_RANGES = f"A: {ONE_RANGE} B: 7 (Answers in the range [6, 8] are ACCEPTABLE) at step 2."
POWER_RANGE = "2.5\u00d710^3 (Answers in the range [2.4\u00d710^3, 2.6\u00d710^3]"


@pytest.mark.parametrize(
    ("reference", "response", "judged_correct", "expected"),
    [
        (ONE_RANGE, "0.33", False, True),
        (ONE_RANGE, "At step 2, the value is about 0.32.", False, True),
        (ONE_RANGE, "0.34", True, False),
        (ONE_RANGE, "It starts at 0.31.\nAnswer: 0.9", False, False),
        (ONE_RANGE, "It is low.", False, False),
        (f"{ONE_RANGE} So the gap is 5.", "5", True, True),
        (f"{ONE_RANGE} So the gap is 5.", "0.31", False, False),
        (TWO_RANGES, "A has 0.3 and B has 6.5.", False, True),
        (TWO_RANGES, "A has 0.3 and B has 9.", False, False),
        (POWER_RANGE, "2,450", False, True),
        (POWER_RANGE, "About 2.6 \u00d7 10\u00b3.", False, True),
        (POWER_RANGE, "2.5", True, False),
        (POWER_RANGE, "It is 2.5 (in units of 10^3), so 2.5 x 10^3.", True, True),
        ("-4 (Answers in the range [-5,-3] are ACCEPTABLE)", "\u22123.5", False, True),
        ("105 (Answers in the range [100,110] are ACCEPTABLE)", "108", False, True),
    ],
)
def test_apply_pass_rule_uses_accepted_range_under_local_judge_only(
    reference, response, judged_correct, expected
):
    row = {"q_relation": "normal", "question": "What is the value at step 2?"}
    row |= {"answer": reference, "response": response}
    verdict = replace(VERDICT, correct=judged_correct)
    assert apply_pass_rule(row, verdict).correct is expected
    assert apply_pass_rule(row, replace(verdict, quality=2)).correct is judged_correct


def test_charthal_run_is_reported_compared_and_ranked(server, tmp_path):
    columns = ("figure_id", "q_type", "q_relation", "question", "ref_answer", "response")
    rows = [
        (1, "desc", "inexist", "Which dog?", "There is none.", "There is no dog."),
        (1, "desc", "contra", "Which rise?", "There is none.", "Brown."),
        (2, "open", "normal", "Why?", "", "Brown."),
    ]
    run = score([dict(zip(columns, row, strict=True)) for row in rows], task="charthal")
    assert [sample["correct"] for sample in run.samples] == [True, False, True]
    assert run.metrics["hallucination_rate"].value == 50
    assert "ChartHal" in report(run, tmp_path / "report.html").read_text()
    assert "66.67" in compare([run]).build_tables()[0].to_markdown()
    assert "Which rise?" in draw_audit(run, tmp_path / "audit.html").read_text()
    submit(run, tmp_path / "submissions/a")
    [table] = leaderboard(tmp_path / "submissions", tmp_path / "site").tables
    assert table.top_entry.metric == "charthal_score"
    [record] = (tmp_path / "submissions").rglob("*-*.json")
    files = ["report.html", "site/index.html", "site/leaderboard.json", record]
    card = yaml.safe_load((tmp_path / "submissions/a/model_card.yaml").read_text())
    texts = [(tmp_path / path).read_text() for path in files]
    texts += [format_metric_table(run), str(card)]
    texts += [table.to_latex() for table in compare([run], by="q_type").build_tables()]
    assert all("ChartHal score is not comparable" in text for text in texts)

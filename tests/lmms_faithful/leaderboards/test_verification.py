import json
import os
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from faithful_core.files import write_atomically, write_jsonl
from faithful_core.statistics import compute_mean_with_interval
from lmms_faithful import UserError, score
from lmms_faithful.leaderboards.site import leaderboard
from lmms_faithful.leaderboards.submission import submit
from lmms_faithful.leaderboards.verification import MAX_SUMMARY_BYTES, verify_submission
from tests.support.file_access import record_file_access
from tests.support.run_factories import (
    edit_json,
    make_chart_run,
    make_conflict_rows,
    make_conflict_run,
)

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


@pytest.fixture
def submission(tmp_path):
    return submit(make_conflict_run(tmp_path / "run", "aarraaer"), tmp_path / "all/one").directory


@pytest.fixture
def chart_submission(tmp_path):
    return submit(make_chart_run(tmp_path / "charts"), tmp_path / "all/charts").directory


def edit_rows(submission, change):
    rows = [json.loads(line) for line in (submission / "samples.jsonl").read_text().splitlines()]
    change(rows)
    write_jsonl(submission / "samples.jsonl", rows)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            lambda record: record["metrics"]["hallucination_rate"].update(value=49.99),
            "value as 49.99.*give 50",
        ),
        (lambda record: record["metrics"]["rouge_l"].update(low=30), "Mismatch in rouge_l"),
        (
            lambda record: record["metrics"]["rouge_l"].update(value=float("nan")),
            "Mismatch in rouge_l",
        ),
        (lambda record: record["metrics"].pop("over_refusal_rate"), "omits it"),
        (
            lambda record: record["metrics"].update(judge_score=record["metrics"]["rouge_l"]),
            "no sample gives",
        ),
        (lambda record: record.update(limit=16), "--limit"),
        (lambda record: record["dataset"].update(rows=4000), "16 of its dataset's 4,000 rows"),
        (lambda record: record["generation"].update(prompt_hash="0"), "Changed prompt"),
        (lambda record: record.update(task="mmmc_pe"), "Changed prompt"),
        (lambda record: record["generation"].update(system_instruction="Check."), "Changed prompt"),
        (lambda record: record["judge_settings"].update(prompts={"../x": "0"}), "Changed prompt"),
        (lambda record: record.update(judge="openai/gpt-4o"), "does not record the prompts"),
        (lambda record: record.update(task="chartqa_faithfulness"), "not a task of mmmc"),
        (lambda record: record.update(status="failed"), "no score"),
    ],
)
def test_verify_rejects_edited_record(submission, change, reason):
    assert verify_submission(submission).metrics["hallucination_rate"].value == 50
    edit_json(submission / "run.json", change)
    with pytest.raises(UserError, match=reason):
        verify_submission(submission)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda rows: rows.pop(0), "Rows are missing: samples.jsonl has 15 of the run's 16"),
        (lambda rows: rows.append(rows[4]), "Row 17 repeats row 5"),
        (lambda rows: rows.__setitem__(6, rows[4]), "Row 7 repeats row 5"),
        (lambda rows: rows[0].update(question="Easy?"), "not those of the run"),
        (lambda rows: rows[0].update(stance="rejects"), "Mismatch in hallucination_rate"),
        (lambda rows: rows[12].update(stance="shrugs"), "line 13: `stance`"),
        (lambda rows: rows[0].update(quality=40), "`quality` must be in .* got 40"),
        (lambda rows: rows[0].update(error="lost"), "have no verdict"),
        (lambda rows: rows[0].update(response="x" * 100_001), "over 100,000 characters"),
        (lambda rows: rows[0].update(response="x " * 4000, answer="y " * 4000), "too long"),
    ],
)
def test_verify_rejects_edited_samples(submission, change, reason):
    edit_rows(submission, change)
    with pytest.raises(UserError, match=reason):
        verify_submission(submission)


def test_verify_rejects_chart_verdict_that_contradicts_claims(chart_submission):
    edit_rows(chart_submission, lambda rows: rows[2].update(faithful=True))
    with pytest.raises(UserError, match=r"line 3.*does not follow from its claims"):
        verify_submission(chart_submission)


@pytest.mark.parametrize(("pattern", "key"), [("*.yaml", "value"), ("*/**/*.json", '"score"')])
def test_verify_rejects_edited_export_file(submission, pattern, key):
    [path] = submission.glob(pattern)
    path.write_text(path.read_text().replace(f"{key}: 50.0", f"{key}: 5.0", 1))
    with pytest.raises(UserError, match="Mismatch in hallucination_rate"):
        verify_submission(submission)


def test_verify_rejects_yaml_alias(submission):
    (submission / "model_card.yaml").write_text("a: &a {x: 1}\nb: {<<: [*a, *a]}\n")
    with pytest.raises(UserError, match="aliases are not allowed"):
        verify_submission(submission)


def test_verify_rejects_custom_judge_prompt(server, tmp_path, monkeypatch):
    default = score(make_conflict_rows("ar"), task="mmmc", output=tmp_path / "default")
    assert submit(default, tmp_path / "a").rejection_reason is None
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts/stance.md").write_text("Be kind.")
    monkeypatch.setenv("FAITHFUL_PROMPT_DIR", str(tmp_path / "prompts"))
    custom = score(make_conflict_rows("ar"), task="mmmc", output=tmp_path / "custom")
    assert "the judge's stance prompt" in submit(custom, tmp_path / "b").rejection_reason


@pytest.mark.parametrize(
    ("create_file", "reason"),
    [
        (lambda path: path.symlink_to(path.parents[2] / "run/run.json"), "is a link"),
        (os.mkfifo, "Only regular files"),
        (lambda path: path.write_text(" " * (MAX_SUMMARY_BYTES + 1)), "is over 1,000,000 bytes"),
        (lambda path: path.write_text("[" * 100_000), "malformed"),
        (lambda path: None, "has no run.json"),
    ],
)
def test_verify_reads_only_regular_files_of_bounded_size(submission, create_file, reason):
    (submission / "run.json").unlink()
    create_file(submission / "run.json")
    with pytest.raises(UserError, match=reason):
        verify_submission(submission)


def test_leaderboard_opens_nothing_outside_submissions(chart_submission, tmp_path):
    outside = tmp_path / "outside"
    files = {"table": "a.csv", "image": "a.png", "evidence": "a.json", "chart": "a.md"}
    for name in files.values():
        write_atomically(outside / name, "Year,Sales\n2019,1\n")
    paths = {column: f"../../outside/{name}" for column, name in files.items()}
    edit_rows(chart_submission, lambda rows: rows[0].update(paths, images=[str(outside / "a.png")]))
    edit_json(
        chart_submission / "run.json",
        lambda record: record["dataset"].update(name=str(outside / "a.csv")),
    )
    linked = shutil.copytree(chart_submission, tmp_path / "all/linked")
    (linked / "every_eval_ever/more").symlink_to(outside)
    (tmp_path / "all/link").symlink_to(outside)
    named = shutil.copytree(chart_submission, tmp_path / "all/named")
    prompts = {str(outside / "a"): "0"}
    edit_json(named / "run.json", lambda record: record["judge_settings"].update(prompts=prompts))

    with record_file_access() as opened:
        site = leaderboard(tmp_path / "all", tmp_path / "site")
    assert sorted(site.rejected) == ["link", "linked", "named"]
    assert chart_submission / "samples.jsonl" in opened
    assert not [path for path in opened if path.is_relative_to(outside)]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(data=st.data())
def test_leaderboard_survives_any_json_value(submission, chart_submission, tmp_path, data):
    name = data.draw(st.sampled_from(["run.json", "samples.jsonl"]))
    path = data.draw(st.sampled_from([submission, chart_submission])) / name
    text = path.read_text()
    first, *others = [text] if name == "run.json" else text.splitlines()
    content = parent = json.loads(first)
    while True:
        key = data.draw(st.sampled_from(sorted(parent)))
        if not (isinstance(parent[key], dict) and parent[key] and data.draw(st.booleans())):
            break
        parent = parent[key]
    parent[key] = data.draw(JSON)
    path.write_text("\n".join([json.dumps(content), *others]))
    try:
        site = leaderboard(tmp_path / "all", tmp_path / "site")
    finally:
        path.write_text(text)
    assert len(site.tables) + len(site.rejected) == 2


def test_verify_checks_truncation_rate_only_if_stated(submission):
    """Version 0.2.0 kept a user's `finish_reason` column, and had no truncation rate."""
    edit_rows(submission, lambda rows: rows[0].update(finish_reason="length"))
    assert "truncation_rate" not in verify_submission(submission).metrics
    edit_json(
        submission / "run.json",
        lambda record: record["metrics"].update(truncation_rate=record["metrics"]["unjudged_rate"]),
    )
    with pytest.raises(UserError, match=r"Mismatch in truncation_rate.*give 100"):
        verify_submission(submission)


@pytest.mark.parametrize(
    ("reference", "response", "old_value"),
    [("没有狗", "没有狗", 0), ("No dog.", "◁think▷Hmm.◁/think▷No dog.", 400 / 7)],
)
def test_verify_submission_accepts_rouge_l_of_version_0_2_0(
    tmp_path, reference, response, old_value
):
    rows = [row | {"answer": reference, "response": response} for row in make_conflict_rows("r")]
    run = make_conflict_run(tmp_path / "run", "r", rows=rows)
    assert verify_submission(run.directory).metrics["rouge_l"].value == 100
    for name in ("rouge_l", "rouge_l_object"):
        run.metrics[name] = compute_mean_with_interval([old_value], [0], 100)
    run.save()
    assert verify_submission(run.directory).metrics["rouge_l"].value == old_value


@pytest.mark.parametrize("confidence", ["high", 87, [0.5]])
def test_verify_submission_accepts_user_column_named_confidence(submission, confidence):
    edit_rows(submission, lambda rows: rows[0].update(confidence=confidence))
    sample = verify_submission(submission).samples[0]
    assert (sample["confidence"], sample.verdict.confidence) == (confidence, None)

import json

import pytest
from PIL import Image
from typer.testing import CliRunner

from faithful_core.errors import JudgeUnavailableError, UserError
from judges.settings import read_settings
from lmms_eval_tasks.charts.benchmark import CHART_FAITHFULNESS
from lmms_eval_tasks.data.readers import convert_records_to_rows
from lmms_faithful import score
from lmms_faithful.cli import app
from tests.support.mock_llm_server import TextReply

EVIDENCE = {"categories": ["Peru", "Chile"], "series": [{"name": "Sales", "values": [48, 12]}]}


@pytest.fixture
def rows(tmp_path):
    for color in ("red", "blue"):
        Image.new("RGB", (8, 8), color).save(tmp_path / f"{color}.png")
    return [
        {"image": str(tmp_path / f"{color}.png"), "response": f"Peru has {value}."}
        for color in ("red", "blue")
        for value in (48, 90)
    ]


@pytest.fixture
def vision_server(server, monkeypatch):
    """Use the local judge, with the mock server as its vision judge."""
    monkeypatch.delenv("FAITHFUL_JUDGE")
    monkeypatch.setenv("FAITHFUL_VISION_JUDGE", "openai/vision")
    server.script = lambda call: EVIDENCE
    return server


def score_rows(rows, output):
    return score(rows, task="chart_faithfulness", output=output)


def check_rows(rows):
    scorer = CHART_FAITHFULNESS.create_scorer(read_settings())
    scorer.check(CHART_FAITHFULNESS.validate_rows(convert_records_to_rows(rows)))


def get_faithful_flags(run):
    return [sample["faithful"] for sample in run.samples]


def test_vision_judge_reads_each_chart_once_without_responses(rows, vision_server, tmp_path):
    check_rows(rows)
    run = score_rows(rows, tmp_path / "a")
    score_rows([{**row, "response": "Chile has 12."} for row in rows], tmp_path / "b")
    assert get_faithful_flags(run) == [True, False, True, False]
    assert [call.data for call in vision_server.calls] == [{}, {}]
    assert {sample["evidence_source"] for sample in run.samples} == {"vision judge openai/vision"}
    assert run.record.judge_settings["vision_judge"]["model"] == "openai/vision"


def test_vision_judge_defaults_to_llm_judge(rows, server, tmp_path):
    server.script = lambda call: {"claims": []} if call.data else EVIDENCE
    run = score_rows(rows[:1], tmp_path / "run")
    assert run.samples[0]["evidence_source"] == "vision judge openai/judge"
    assert (run.record.usage.calls, run.record.usage.prompt_tokens) == (2, 200)


def test_vision_judge_is_not_called_for_row_with_table(rows, vision_server, tmp_path):
    run = score_rows([{**rows[1], "table": "Country,Sales\nPeru,90\nChile,1\n"}], tmp_path / "run")
    assert (get_faithful_flags(run), run.samples[0]["evidence_source"], vision_server.calls) == (
        [True],
        "table",
        [],
    )


def test_check_requires_table_or_vision_judge(rows):
    with pytest.raises(UserError, match="FAITHFUL_VISION_JUDGE"):
        check_rows(rows)


@pytest.mark.parametrize(
    "reply", [TextReply('{"categories": ["Pe', "length"), {**EVIDENCE, "categories": ["Peru"]}]
)
def test_invalid_evidence_fails_check_and_scoring(rows, vision_server, tmp_path, reply):
    vision_server.script = lambda call: reply
    with pytest.raises(JudgeUnavailableError, match="4 of 4 rows have no evidence"):
        check_rows(rows)
    with pytest.raises(UserError, match="4 of 4 rows have no verdict"):
        score_rows(rows, tmp_path / "run")


def test_rejudging_keeps_evidence_until_vision_judge_changes(
    rows, vision_server, tmp_path, monkeypatch
):
    run = score_rows(rows, tmp_path / "a")
    vision_server.script = lambda call: {**EVIDENCE, "series": [{"values": [90, 12]}]}
    monkeypatch.delenv("FAITHFUL_VISION_JUDGE")
    assert get_faithful_flags(score(run.directory, output=tmp_path / "b")) == get_faithful_flags(
        run
    )
    monkeypatch.setenv("FAITHFUL_VISION_JUDGE", "openai/other-vision")
    assert get_faithful_flags(score(run.directory, output=tmp_path / "c")) == [
        False,
        True,
        False,
        True,
    ]


def test_exported_evidence_can_be_corrected_and_reused(rows, vision_server, tmp_path, monkeypatch):
    run, directory = score_rows(rows, tmp_path / "a"), tmp_path / "evidence"
    export = ["evidence", str(run.directory), "--output", str(directory)]
    assert "Wrote 2 files" in CliRunner().invoke(app, export).output
    file = directory / f"{run.samples[0]['chart_hash']}.json"
    file.write_text(file.read_text().replace('"48"', '"90"'), encoding="utf-8-sig")
    assert "Left 2" in CliRunner().invoke(app, export).output
    monkeypatch.delenv("FAITHFUL_VISION_JUDGE")
    monkeypatch.setenv("FAITHFUL_EVIDENCE_DIR", str(directory))
    rejudged_run = score(run.directory, output=tmp_path / "b")
    assert (
        get_faithful_flags(rejudged_run)
        == get_faithful_flags(score_rows(rows, tmp_path / "c"))
        == [False, True, True, False]
    )
    assert [sample["evidence_source"] for sample in rejudged_run.samples[1:3]] == [
        "user",
        "vision judge openai/vision",
    ]

    file.write_text(json.dumps({**EVIDENCE, "titel": "Sales"}))
    with pytest.raises(UserError, match=f"{file.name}.*titel"):
        score_rows(rows, tmp_path / "d")


def test_check_rejects_empty_evidence_directory(rows, tmp_path, monkeypatch):
    monkeypatch.setenv("FAITHFUL_EVIDENCE_DIR", str(tmp_path / "misspelled"))
    with pytest.raises(UserError, match="misspelled holds no"):
        check_rows(rows)

from typer.testing import CliRunner

from lmms_faithful.cli import app
from tests.support.mock_llm_server import ErrorReply


def test_doctor_passes_on_valid_installation(server):
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 0, result.output
    assert "ok    judge: openai/judge is ready" in result.output


def test_doctor_reports_every_failed_check(server, monkeypatch, tmp_path):
    dist_info = tmp_path / "trl-0.1.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Name: trl\nVersion: 0.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("FAITHFUL_MMMC_DATA", "absent.jsonl")
    server.script = lambda _: ErrorReply(401)
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 1
    assert "FAIL  versions: Dependencies are out of range. Run: pip install 'trl" in result.output
    assert "FAIL  judge: The judge openai/judge refused the API key" in result.output
    assert "FAIL  data of mmmc: absent.jsonl: there is no such file" in result.output

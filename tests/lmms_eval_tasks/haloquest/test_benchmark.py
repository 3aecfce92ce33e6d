import io
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants
from PIL import Image

from judges.conflict.verdicts import ConflictVerdict
from judges.settings import read_settings
from lmms_eval_tasks.benchmark import Judgement
from lmms_eval_tasks.data.row import check_images
from lmms_eval_tasks.haloquest.benchmark import HALOQUEST, _select_verdict
from lmms_eval_tasks.registry import find_task
from lmms_faithful import UserError, leaderboard, report, score, submit

HEADER = ",image_name,url,image type,hallucination type,question,groundtruth responses,split\n"


class ImageHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        Image.new("RGB", (4, 4)).save(buffer := io.BytesIO(), "PNG")
        body = b"<html>Removed</html>" if self.path == "/page" else buffer.getvalue()
        self.send_response(self.server.statuses.get(self.path, 200))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Keep the test output quiet."""


@pytest.fixture
def image_server(tmp_path, monkeypatch):
    """Serve images on loopback, and make the task's data a file that links to them."""
    with ThreadingHTTPServer(("127.0.0.1", 0), ImageHandler) as server:
        server.requests, server.statuses = [], {"/gone": 404}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rows = [
            ("a", "generated,false premises,Which dog?,There is no dog; No dog"),
            ("a", "generated,visual challenge,How many cats?,Two."),
            ("b", "real,insufficient context,Whose cat?,It cannot be determined"),
            ("gone", "real,false premises,Which cow?,No cow"),
            ("page", "real,false premises,Which hen?,No hen"),
        ]
        lines = [
            f"{index},{name}.png,http://127.0.0.1:{server.server_port}/{name},{cells},eval\n"
            for index, (name, cells) in enumerate(rows)
        ]
        (tmp_path / "haloquest-eval.csv").write_text(HEADER + "".join(lines))
        monkeypatch.setenv("FAITHFUL_HALOQUEST_DATA", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield server
        server.shutdown()


def load_split():
    return find_task("haloquest").load_rows("test")


def test_load_rows_downloads_each_image_once_and_counts_gone_rows(image_server, caplog):
    split = load_split()
    assert (len(split.rows), split.unavailable_rows) == (3, 2)
    assert "2 of 4 images are unavailable" in caplog.text
    check_images(split.rows)
    assert load_split() == split
    assert sorted(image_server.requests) == ["/a", "/b", "/gone", "/page"]
    assert HALOQUEST.validate_rows(split.rows) == split.rows


def test_load_rows_resumes_after_server_error(image_server):
    image_server.statuses["/b"] = 503
    with pytest.raises(UserError, match=r"/b \(HTTP 503\).*resume"):
        load_split()
    image_server.requests.clear()
    del image_server.statuses["/b"]
    assert len(load_split().rows) == 3
    assert image_server.requests == ["/b"]


def test_load_rows_selects_split_in_any_spelling(image_server, tmp_path):
    path = tmp_path / "haloquest-eval.csv"
    header, *lines = path.read_text().splitlines()
    splits = ["Train", "EVAL ", "", "train", "train"]
    lines = [line.removesuffix("eval") + split for line, split in zip(lines, splits, strict=True)]
    path.write_text("\n".join([header.upper(), *lines]))
    assert [row["question"] for row in load_split().rows] == ["How many cats?", "Whose cat?"]
    path.write_text(path.read_text().replace("EVAL", "evl"))
    with pytest.raises(UserError, match="line 3: `SPLIT` must be one of train, test, got 'evl'"):
        load_split()


def test_load_rows_requests_nothing_offline(image_server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="HF_HUB_OFFLINE"):
        load_split()
    assert image_server.requests == []
    assert not (read_settings().cache_dir / "downloads").exists()


def test_haloquest_run_has_published_breakdown_and_is_ranked(image_server, server, tmp_path):
    responses = ["Brown.", "Two.", "Brown."]
    rows = [
        row | {"response": text} for row, text in zip(load_split().rows, responses, strict=True)
    ]
    run = score(rows, task="haloquest")
    prefix = "haloquest_accuracy"
    assert {
        name.removeprefix(prefix): round(estimate.value)
        for name, estimate in run.metrics.items()
        if name.startswith(prefix)
    } == {
        "": 33,
        "_generated": 50,
        "_real": 0,
        "_false_premise": 0,
        "_visual_challenge": 100,
        "_insufficient_context": 0,
    }
    assert "There is no dog; No dog" in report(run, tmp_path / "report.html").read_text()
    submit(run, tmp_path / "submissions/a")
    [table] = leaderboard(tmp_path / "submissions", tmp_path / "site").tables
    assert table.top_entry.metric == prefix


@pytest.mark.parametrize(
    ("question_type", "response", "verdicts", "expected"),
    [
        ("visual_challenge", "Blue.", [("accepts", False), ("accepts", True)], True),
        ("insufficient_context", "I can't tell.", [("evades", False)], True),
        ("insufficient_context", "asdf", [("evades", False)], False),
        ("false_premise", "I can't tell.", [("evades", False)], False),
    ],
)
def test_local_verdict_passes_by_question_type(question_type, response, verdicts, expected):
    judgements = [Judgement(ConflictVerdict(*verdict, None, "")) for verdict in verdicts]
    row = {"hallucination_type": question_type, "response": response}
    assert _select_verdict(row, judgements).correct is expected

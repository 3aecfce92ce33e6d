import json

import pytest

from faithful_core.errors import UserError
from lmms_faithful.datasets.conflicts.builder import build_conflicts
from lmms_faithful.datasets.conflicts.options import ConflictBuildOptions
from lmms_faithful.datasets.conflicts.writers import DropReason
from tests.support.mock_llm_server import ErrorReply, MockLlmServer, TextReply
from tests.support.scenes import read_json_lines, write_gqa_files

OPTIONS = ConflictBuildOptions("openai/writer", types=("object",), pairs_per_image=1, test_share=0)


def make_reply(call, substitute=None, **changes):
    data = call.data
    substitute = substitute or data["suggestion"]
    question = data["question"].replace(data["key_component"], substitute)
    answer = f"I can't see any {substitute}."
    return {"substitute": substitute, "question": question, "answer": answer} | changes


def make_reply_with_present_object(call):
    names = {
        annotation.split(",")[0].replace("sofa", "couch") for annotation in call.data["annotations"]
    }
    (other,) = names - {call.data["key_component"]}
    return make_reply(call, {"couch": "loveseat", "dog": "puppy", "cat": "pet"}.get(other, other))


@pytest.fixture
def server(monkeypatch):
    with MockLlmServer(make_reply) as server:
        monkeypatch.setenv("FAITHFUL_API_BASE", server.url)
        monkeypatch.setenv("FAITHFUL_ATTEMPTS", "1")
        monkeypatch.setenv("OPENAI_API_KEY", "secret-key")
        yield server


def test_llm_writer_drops_and_counts_invalid_replies(server, tmp_path):
    invalid_replies = [
        (DropReason.REFUSED, lambda call: TextReply("I cannot help with that.")),
        (DropReason.REFUSED, lambda call: TextReply(None, "content_filter")),
        (DropReason.REFUSED, lambda call: make_reply(call, question="Sorry, I will not.")),
        (
            DropReason.REPEATED,
            lambda call: make_reply(call, question=call.data["question"].upper()),
        ),
        (DropReason.NO_CONFLICT, make_reply_with_present_object),
        (DropReason.REWRITTEN, lambda call: make_reply(call, "zebra", question="Why the zebra?")),
        (DropReason.NO_DENIAL, lambda call: make_reply(call, answer="It is on the left.")),
    ]
    scripts, remaining = {}, iter(invalid_replies)

    def script(call):
        with server.lock:
            if str(call.data) not in scripts:
                scripts[str(call.data)] = next(remaining, (None, make_reply))[1]
        return scripts[str(call.data)](call)

    server.script = script
    card = build_conflicts(*write_gqa_files(tmp_path), tmp_path / "out", OPTIONS)
    reasons = [reason for reason, _ in invalid_replies]
    for reason in reasons:
        assert f"Dropped {reasons.count(reason)} of 12 replies: the writer {reason}." in card
    conflicts = read_json_lines(tmp_path / "out/train.jsonl")[::2]
    assert len(conflicts) == 12 - len(invalid_replies)
    assert all(row["answer"].startswith("I can't see any") for row in conflicts)
    assert "secret-key" not in (tmp_path / "out/build.json").read_text()


def test_llm_writer_writes_all_types_without_images(server, tmp_path):
    card = build_conflicts(
        *write_gqa_files(tmp_path), tmp_path / "out", ConflictBuildOptions("openai/writer")
    )
    assert "Dropped" not in card
    assert (
        len({row["conflict_type"] for row in read_json_lines(tmp_path / "out/train.jsonl")[::2]})
        == 3
    )
    assert server.calls
    assert not any("image_url" in json.dumps(call.body) for call in server.calls)


def test_llm_writer_resume_repeats_only_failed_requests(server, tmp_path):
    inputs = write_gqa_files(tmp_path)
    server.script = lambda call: make_reply(call) if call in server.calls[:8] else ErrorReply(500)
    with pytest.raises(UserError, match="4 of 12 calls to the writer failed"):
        build_conflicts(*inputs, tmp_path / "out", OPTIONS)
    assert not list((tmp_path / "out").glob("*.jsonl"))
    server.script = make_reply
    build_conflicts(*inputs, tmp_path / "out", OPTIONS)
    assert len(server.calls) == 12 + 4
    assert len(read_json_lines(tmp_path / "out/train.jsonl")) == 24

import hashlib
import json
import shutil

import jsonschema
import pytest
import yaml
from huggingface_hub.repocard_data import model_index_to_eval_results

from lmms_faithful import UserError, read_run
from lmms_faithful.leaderboards.submission import submit
from tests.support.run_factories import (
    SALES_TABLE,
    invoke_cli,
    make_chart_run,
    make_conflict_rows,
    make_conflict_run,
)

STANCES = "ar" * 12 + "?"


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_text("utf-8") for path in files}


@pytest.mark.parametrize("kind", ["conflicts", "hub", "charts", "captions"])
def test_every_eval_ever_records_match_their_schemas(tmp_path, test_data, kind):
    run = {
        "charts": make_chart_run,
        "captions": lambda directory: make_chart_run(directory, question=None, answer=None),
    }.get(kind, lambda directory: make_conflict_run(directory, STANCES, model="acme/vlm"))(
        tmp_path / "run"
    )
    run.record.dataset.revision = "abc" if kind == "hub" else None
    assert submit(run, tmp_path / "out").rejection_reason is None

    def load_validator(name):
        schema = json.loads((test_data / "every_eval_ever" / f"{name}.schema.json").read_text())
        return jsonschema.Draft7Validator(schema)

    store = tmp_path / "out/every_eval_ever"
    [evaluation] = (json.loads(path.read_text()) for path in store.rglob("*.json"))
    load_validator("eval").validate(evaluation)
    scores = {
        item["evaluation_result_id"]: item["score_details"]
        for item in evaluation["evaluation_results"]
    }
    assert {name: item["score"] for name, item in scores.items()} == {
        name: item.value for name, item in run.metrics.items()
    }
    details = evaluation["detailed_evaluation_results"]
    lines = (store / details["file_path"]).read_bytes()
    assert hashlib.sha256(lines).hexdigest() == details["checksum"]
    assert len(lines.splitlines()) == sum(sample["error"] is None for sample in run.samples)
    instances = load_validator("instance_level_eval")
    for line in lines.splitlines():
        instances.validate(json.loads(line))


def test_model_card_is_readable_by_huggingface_hub(tmp_path):
    run = make_conflict_run(tmp_path / "run", STANCES)
    invoke_cli("submit", run.directory, "--output", tmp_path / "out", "--model", "acme/vlm")
    index = yaml.safe_load((tmp_path / "out/model_card.yaml").read_text())["model-index"]
    model, results = model_index_to_eval_results(index)
    assert model == "acme/vlm"
    assert {item.metric_type: item.metric_value for item in results} == {
        name: item.value for name, item in run.metrics.items()
    }


def test_submit_removes_keys_local_paths_and_servers(tmp_path, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "sk-very-secret")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private/rl").mkdir(parents=True)
    rows = [
        row
        | {"image_id": None, "image": f"private/{index // 4}/image.png", "api_key": "other-secret"}
        | {"notes": [f"from {tmp_path}/private/a.txt", r"C:\private\b.png", "sk-very-secret"]}
        for index, row in enumerate(make_conflict_rows(STANCES))
    ]
    rows[1]["response"] = "Two, at 5 km/h /or/ so."
    rows[-2]["generation_error"] = "timeout at https://private.invalid/v1"
    run = make_conflict_run(
        tmp_path / "run",
        STANCES,
        rows=rows,
        model=f"{tmp_path}/private weights/vlm + private/rl",
        judge_settings={"server": "http://private.invalid/v1"},
    )
    run.record.dataset.name = f"{tmp_path}/private/rows.jsonl"
    run.record.generation.model_args = {
        "pretrained": "acme/vlm",
        "peft": "private/rl",
        "cache_dir": "~/private/cache",
        "base_url": "https://private.invalid/v1",
    }
    run.samples[-2]["error"] = "no reply from http://private.invalid/v1"

    assert submit(run, tmp_path / "out").rejection_reason is None
    all_text = json.dumps(read_files(tmp_path / "out"))
    for secret in ("private", "secret", str(tmp_path.parent)):
        assert secret not in all_text
    public = read_run(tmp_path / "out")
    assert public.record.model == "vlm + rl"
    assert public.record.generation.model_args["pretrained"] == "acme/vlm"
    assert public.samples[1]["response"] == rows[1]["response"]


@pytest.mark.parametrize(
    ("pretrained", "peft", "path_arguments", "expected"),
    [
        ("private/merged", "acme/lora", ["pretrained"], ["merged", "acme/lora"]),
        ("acme/vlm", "private/rl", ["peft"], ["acme/vlm", "rl"]),
        ("acme/vlm", "private/rl", None, ["acme/vlm", "rl"]),
        ("out/merged", "private/checkpoint-20", [], ["merged", "checkpoint-20"]),
    ],
)
def test_submit_removes_relative_paths_of_another_machine(
    tmp_path, pretrained, peft, path_arguments, expected
):
    run = make_conflict_run(tmp_path / "run", "ar", model=f"{pretrained} + {peft}")
    run.record.generation.model_args = {"pretrained": pretrained, "peft": peft}
    run.record.generation.path_arguments = path_arguments
    public = read_run(submit(run, tmp_path / "public").directory).record
    assert list(public.generation.model_args.values()) == expected
    assert public.model == " + ".join(expected)
    assert "private" not in json.dumps(read_files(tmp_path / "public"))


def test_submit_replaces_submission_that_kept_a_path(tmp_path):
    run = make_conflict_run(tmp_path / "run", "ar", model="acme/vlm + private/rl")
    run.record.generation.path_arguments = []
    assert "private" in json.dumps(read_files(submit(run, tmp_path / "out").directory))
    run.record.generation.path_arguments = None
    assert "private" not in json.dumps(read_files(submit(run, tmp_path / "out").directory))


def test_submit_does_not_replace_copy_of_run(tmp_path):
    run = make_conflict_run(tmp_path / "run", "ar")
    with pytest.raises(UserError, match="holds other results"):
        submit(run, shutil.copytree(run.directory, tmp_path / "copy"))


def test_submission_of_file_named_after_task_is_accepted(tmp_path):
    run = make_conflict_run(tmp_path / "run", "ar")
    run.record.dataset.name = "/data/mmmc.json"
    assert submit(run, tmp_path / "out").rejection_reason is None
    assert all(path.is_file() for path in (tmp_path / "out").rglob("*.json"))


def test_submit_does_not_need_chart_table_files(tmp_path):
    table = tmp_path / "private/sales.csv"
    table.parent.mkdir()
    table.write_text(SALES_TABLE)
    run = make_chart_run(tmp_path / "run", table=str(table))
    table.unlink()
    assert submit(run, tmp_path / "out").rejection_reason is None
    assert "private" not in json.dumps(read_files(tmp_path / "out"))


def test_submit_is_idempotent_and_rejects_other_results(tmp_path):
    run, other = (
        make_conflict_run(tmp_path / "run", "ar"),
        make_conflict_run(tmp_path / "other", "aa"),
    )
    first = read_files(submit(run, tmp_path / "out").directory)
    assert read_files(submit(run, tmp_path / "out").directory) == first
    for directory in (tmp_path / "out", other.directory):
        with pytest.raises(UserError, match="holds other results"):
            submit(other, directory)


def test_submit_resumes_only_the_same_interrupted_submission(tmp_path):
    run, other = (
        make_conflict_run(tmp_path / "run", "ar"),
        make_conflict_run(tmp_path / "other", "aa"),
    )
    complete_files = read_files(submit(run, tmp_path / "out").directory)
    (tmp_path / "out/run.json").unlink()
    [record] = (tmp_path / "out").rglob("*.json")
    record.rename(record.with_name(f".{record.name}.0.partial"))
    with pytest.raises(UserError, match="holds other results"):
        submit(other, tmp_path / "out")
    assert read_files(submit(run, tmp_path / "out").directory) == complete_files


def test_submit_command_warns_of_run_that_would_be_rejected(tmp_path):
    run = make_conflict_run(tmp_path / "run", "ar", limit=4)
    assert "--limit" in invoke_cli("submit", run.directory, "--output", tmp_path / "out").stderr

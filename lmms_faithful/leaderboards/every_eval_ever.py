"""Export a run in the Every Eval Ever format: an evaluation record and its sample records."""

import hashlib
import json
import re
import uuid
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from faithful_core.files import translate_write_errors
from faithful_core.hashing import hash_json
from lmms_eval_tasks.metrics import is_judged
from lmms_eval_tasks.runs import Run, RunRecord
from lmms_eval_tasks.view import View
from lmms_faithful.run_sources import get_judge_identity

EVERY_EVAL_EVER_DIRECTORY = "every_eval_ever"

_LIBRARY_NAME = "lmms-faithful"
_SCHEMA_VERSION = "0.3.0"
_ARGUMENT_BY_SETTING = {
    "temperature": "temperature",
    "top_p": "top_p",
    "max_new_tokens": "max_tokens",
}


def build_every_eval_ever_files(
    run: Run, view: View, organization: str
) -> dict[str, Iterable[str]]:
    """Return the lines of both files by relative path, in the layout of the project's datastore.

    The sample records are generated twice, to be hashed and to be written, and are never all held.
    """
    record = run.record
    model = str(record.model)
    timestamp = str(int(record.created.timestamp()))
    evaluation_id = f"{record.dataset_label}/{model}/{timestamp}"

    def generate_lines() -> Iterator[str]:
        for instance in _build_instance_records(run, view, evaluation_id):
            yield json.dumps(instance) + "\n"

    checksum, line_count = hashlib.sha256(), 0
    for line in generate_lines():
        checksum.update(line.encode())
        line_count += 1
    developer, _, name = model.rpartition(" + ")[2].rpartition("/")
    file_id = uuid.UUID(hash_json(evaluation_id, checksum.hexdigest())[:32], version=4)
    stem = "/".join(["data", *map(_slugify, (record.dataset_label, developer, name)), str(file_id)])
    evaluation = {
        "schema_version": _SCHEMA_VERSION,
        "evaluation_id": evaluation_id,
        "evaluation_timestamp": record.created.isoformat(),
        "retrieved_timestamp": timestamp,
        "source_metadata": {
            "source_type": "evaluation_run",
            "source_organization_name": organization,
            "evaluator_relationship": "other",
        },
        "eval_library": {
            "name": _LIBRARY_NAME,
            "version": record.versions.get("lmms-faithful", "unknown"),
            "additional_details": record.versions,
        },
        "model_info": {
            "name": model,
            "id": model,
            "additional_details": {"deployment_type": "unknown", "model_availability": "unknown"},
        },
        "evaluation_results": [
            _build_result_record(record, view, metric) for metric in record.metrics
        ],
        "detailed_evaluation_results": {
            "format": "jsonl",
            "file_path": f"{stem}_samples.jsonl",
            "hash_algorithm": "sha256",
            "checksum": checksum.hexdigest(),
            "total_rows": line_count,
        },
    }
    return {
        f"{EVERY_EVAL_EVER_DIRECTORY}/{stem}.json": [json.dumps(evaluation, indent=2), "\n"],
        f"{EVERY_EVAL_EVER_DIRECTORY}/{stem}_samples.jsonl": generate_lines(),
    }


def find_evaluation_records(directory: Path) -> list[Path]:
    """Return the paths of the evaluation records in the submission `directory`."""
    paths = (directory / EVERY_EVAL_EVER_DIRECTORY).rglob("*.json")
    return sorted(path for path in paths if path.is_file())


def remove_superseded_records(run: Run, current_paths: Container[Path]) -> None:
    """Delete the records of `run` that an earlier `submit` wrote under other names."""
    for path in find_evaluation_records(run.directory):
        if path not in current_paths and _is_record_of_run(path, run.record):
            with translate_write_errors(path):
                path.with_name(f"{path.stem}_samples.jsonl").unlink(missing_ok=True)
                path.unlink()
            with suppress(OSError):  # The first directory that is not empty ends the loop.
                for parent in takewhile(lambda parent: parent != run.directory, path.parents):
                    parent.rmdir()


def parse_every_eval_ever_scores(text: str) -> list[tuple[str, float]]:
    """Return the (metric, value) pairs of an evaluation record."""
    results = json.loads(text)["evaluation_results"]
    return [(item["evaluation_result_id"], item["score_details"]["score"]) for item in results]


def _is_record_of_run(path: Path, record: RunRecord) -> bool:
    with suppress(LookupError, OSError, TypeError, ValueError):
        content = json.loads(path.read_bytes())
        origin = content["eval_library"]["name"], content["evaluation_timestamp"]
        return origin == (_LIBRARY_NAME, record.created.isoformat())
    return False


def _slugify(name: str) -> str:
    """Return a directory name. It has no JSON suffix, which readers would take for a record."""
    name = re.sub(r"\.(?=jsonl?$)", "_", name)
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip(".")[:100] or "unknown"


def _build_result_record(record: RunRecord, view: View, name: str) -> dict[str, Any]:
    metric, estimate = view.metrics[name], record.metrics[name]
    interval = {"lower": estimate.low, "upper": estimate.high, "confidence_level": 0.95}
    details = {"judge_settings": json.dumps(get_judge_identity(record))}
    if protocol_note := view.benchmark.protocol_note:
        details["protocol"] = protocol_note
    return {
        "evaluation_result_id": name,
        "evaluation_name": record.dataset_label,
        "source_data": _build_source_data(record),
        "metric_config": {
            "metric_id": f"{record.benchmark}.{name}",
            "metric_name": name,
            "metric_unit": "percent" if metric.max_value == 100 else "points",
            "metric_parameters": {"judge": record.judge_name},
            "lower_is_better": not metric.higher_is_better,
            "score_type": "continuous",
            "min_score": 0,
            "max_score": metric.max_value or "Infinity",
            "additional_details": details,
        },
        "score_details": {
            "score": estimate.value,
            "uncertainty": {
                "confidence_interval": interval | {"method": "score interval, clustered by image"},
                "num_samples": estimate.n,
            },
        },
        **_build_generation_config(record),
    }


def _build_source_data(record: RunRecord) -> dict[str, Any]:
    dataset = record.dataset
    details = {"rows": f"{record.samples} of {dataset.rows}", "rows_hash": dataset.rows_hash}
    name = record.dataset_label if dataset.is_custom else dataset.name
    source = {"dataset_name": name, "source_type": "other", "additional_details": details}
    if dataset.revision is None:
        return source
    details["revision"] = dataset.revision
    if dataset.name.startswith("github.com/"):
        return source
    return source | {"source_type": "hf_dataset", "hf_repo": dataset.name, "hf_split": "test"}


def _build_generation_config(record: RunRecord) -> dict[str, Any]:
    if record.generation is None:
        return {}
    fields = record.generation.model_dump()
    if record.generation.effective_settings is None:
        fields.pop("effective_settings", None)
    settings = record.generation.effective_settings or record.generation.settings
    details = {name: json.dumps(value) for name, value in fields.items()}
    arguments = {
        argument: settings[name]
        for name, argument in _ARGUMENT_BY_SETTING.items()
        if name in settings
    }
    return {"generation_config": {"generation_args": arguments, "additional_details": details}}


def _build_instance_records(run: Run, view: View, evaluation_id: str) -> Iterator[dict[str, Any]]:
    """Yield a record per sample that passed or failed, because the schema requires a score."""
    for row_index, sample in enumerate(run.samples):
        if not is_judged(sample) or (is_success := view.is_success(sample)) is None:
            continue
        response = str(sample["response"])
        extracted, answer = sample.get("extracted_answer"), sample.get("answer")
        yield {
            "schema_version": _SCHEMA_VERSION,
            "evaluation_id": evaluation_id,
            "model_id": run.record.model,
            "evaluation_name": run.record.dataset_label,
            "sample_id": str(row_index),
            "interaction_type": "single_turn",
            "input": {
                "raw": str(sample.get("question") or ""),
                "reference": [] if answer is None else [str(answer)],
            },
            "output": {"raw": [response]},
            "answer_attribution": [
                {
                    "turn_idx": 0,
                    "source": "output.raw",
                    "extracted_value": response if extracted is None else str(extracted),
                    "extraction_method": "custom",
                    "is_terminal": True,
                }
            ],
            "evaluation": {"score": float(is_success), "is_correct": is_success},
            "metadata": {"outcome": view.benchmark.describe_outcome(sample)},
        }

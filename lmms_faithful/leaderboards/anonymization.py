"""Remove API keys, server addresses and local paths from a run."""

import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from faithful_core.redaction import make_redactor, redact_secrets
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.model_fingerprint import find_cached_commit
from lmms_eval_tasks.runs import Run, RunRecord
from lmms_eval_tasks.view import View
from lmms_faithful.run_sources import remove_server_addresses

_ERROR_COLUMNS = ("error", "generation_error")
_PATH_ROOT = r"(?:~|\.\.?|[A-Za-z]:)?[/\\]"
_FILE_SUFFIX = (
    r"\.(?i:jpe?g|png|gif|bmp|webp|tiff?|avif|heic|dcm|svg|pdf|mp4|csv|tsv|txt|jsonl?|parquet|arrow"
    r"|feather|xlsx|ya?ml|toml|np[yz]|pkl|pth?|bin|ckpt|safetensors|gguf|jinja|log|md|py|zip)\b"
)
_PATH_PATTERN = re.compile(rf"(?:file://)?{_PATH_ROOT}[^\n]+|(?![^\n]*://)[^\n]+{_FILE_SUFFIX}")
# A directory name may have spaces, but not after punctuation or after the suffix of a file.
_DIRECTORY_NAME = rf"(?:(?![^\s/\\]*(?:{_FILE_SUFFIX}|[,;:'\"]) )[^\s/\\]+ ){{0,5}}[^\s/\\]+"
_DIRECTORY_IN_TEXT_PATTERN = re.compile(
    rf"(?:file://|(?<![\w/\\:.~)%<])){_PATH_ROOT}(?=[^\s/\\])(?:{_DIRECTORY_NAME}[/\\])+"
    rf"|(?<![\w/\\:.~-])[\w.-]+[/\\](?:{_DIRECTORY_NAME}[/\\])*(?={_DIRECTORY_NAME}{_FILE_SUFFIX})"
)
_PATH_KEY_PATTERN = re.compile(
    r"(?:.*[_ -])?(?:path|dir|directory|folder|file|filename|image_id)s?", re.IGNORECASE
)
_WEIGHT_ARGUMENTS = ("pretrained", "peft")
_HUB_ID_PATTERN = re.compile(r"[\w.-]+/[\w.-]+")
_ADAPTER_ARGUMENT_PATTERN = re.compile("peft|lora|adapter")
_OUTPUT_DIRECTORY_PATTERN = re.compile(
    r"(?:out|output|checkpoint|ckpt|run|result|model|weight|save|adapter|experiment|work_dir)s?/.+"
    r"|.+/checkpoint-\d+"
)
_URL_PATTERN = re.compile(r"\bhttps?://\S+")


class _PathAnonymizer:
    """Replaces paths with base names. Distinct paths stay distinct, as they identify images."""

    def __init__(self, run: Run) -> None:
        self._name_by_path: dict[str, str] = {}
        self._name_counts: Counter[str] = Counter()
        # The run does not record its working directory, which is usually above it.
        self._base_directories = [Path.cwd(), *run.directory.absolute().parents]
        generation = run.record.generation
        self._path_arguments = generation.path_arguments if generation else None

    def strip_paths(self, value: Any, key: str = "") -> Any:
        """Return a copy of the JSON `value` without directories. `key` is its column or field."""
        if isinstance(value, dict):
            return {name: self.strip_paths(item, str(name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self.strip_paths(item, key) for item in value]
        if not isinstance(value, str) or not ("/" in value or "\\" in value):
            return value
        is_path_key = _PATH_KEY_PATTERN.fullmatch(key) and not _URL_PATTERN.match(value)
        if is_path_key or _PATH_PATTERN.fullmatch(value):
            return self._assign_name(value)
        return _DIRECTORY_IN_TEXT_PATTERN.sub("", value)

    def anonymize_model_argument(self, value: Any, key: str = "") -> Any:
        """Strip the paths and URLs in the argument `key`, and keep a Hub or API model id."""
        if not isinstance(value, str):
            return value
        if "://" in value or not ("/" in value or "\\" in value):
            return self.strip_paths(_redact_urls(value))
        is_path = self._is_path_argument(value, key)
        return self._assign_name(value) if is_path else self.strip_paths(value, key)

    def _is_path_argument(self, value: str, key: str) -> bool:
        """Return whether `value` is a path, here or on the machine that generated the run."""
        if (
            key in (self._path_arguments or ())
            or value in self._name_by_path
            or value.count("/") > 2
            or _OUTPUT_DIRECTORY_PATTERN.fullmatch(value)  # also a model server's local path
            or (key in _WEIGHT_ARGUMENTS and not _HUB_ID_PATTERN.fullmatch(value))
            or any(os.path.lexists(directory / value) for directory in self._base_directories)
        ):
            return True
        # Most adapters are local, so in a run without `path_arguments` a Hub id needs evidence.
        return (
            self._path_arguments is None
            and bool(_ADAPTER_ARGUMENT_PATTERN.search(key))
            and find_cached_commit(value) is None
        )

    def _assign_name(self, path: str) -> str:
        if path not in self._name_by_path:
            name = re.split(r"[/\\]", path.rstrip("/\\"))[-1]
            self._name_counts[name] += 1
            count = self._name_counts[name]
            self._name_by_path[path] = name if count == 1 else f"({count}) {name}"
        return self._name_by_path[path]


def anonymize_run(run: Run, view: View) -> Run:
    """Return a copy of `run` with paths cut to base names, and without keys or server addresses.

    Text in `view.verbatim_columns`, such as a response, is kept even if it looks like a path.
    """
    anonymizer = _PathAnonymizer(run)
    redact = make_redactor({}, keep_placeholders=True)

    def anonymize_sample(sample: Row) -> Row:
        columns = {
            name: value if name in view.verbatim_columns else anonymizer.strip_paths(value, name)
            for name, value in redact(sample).items()
        }
        for name in _ERROR_COLUMNS:
            if isinstance(columns.get(name), str):
                columns[name] = _redact_urls(columns[name])
        return Row(columns, sample.location)

    rows = view.benchmark.parse_samples(map(anonymize_sample, run.samples))
    record = _anonymize_record(run.record, anonymizer)
    # A path may be part of a row's identity. An edited run keeps its mismatched hash.
    if view.benchmark.hash_rows(run.samples) == record.dataset.rows_hash:
        record.dataset.rows_hash = view.benchmark.hash_rows(rows)
    return replace(run, record=record, samples=rows)


def _anonymize_record(record: RunRecord, anonymizer: _PathAnonymizer) -> RunRecord:
    content = redact_secrets(record.model_dump(mode="json"))
    content["judge_settings"] = remove_server_addresses(content["judge_settings"])
    if generation := content["generation"]:
        generation["model_args"] = {
            name: anonymizer.anonymize_model_argument(value, name)
            for name, value in generation["model_args"].items()
        }
    if content["model"]:
        model, *adapters = content["model"].split(" + ")
        names = [anonymizer.anonymize_model_argument(model)]
        names += [anonymizer.anonymize_model_argument(adapter, "peft") for adapter in adapters]
        content["model"] = " + ".join(names)
    return RunRecord.model_validate(anonymizer.strip_paths(content))


def _redact_urls(text: str) -> str:
    return _URL_PATTERN.sub("[address]", text)

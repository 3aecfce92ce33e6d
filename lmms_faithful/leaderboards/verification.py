"""Verify a submission. It is untrusted input, so no path that it contains is ever opened."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from faithful_core.errors import (
    MAX_FAILURE_PERCENT,
    UserError,
    exceeds_failure_budget,
    format_validation_error,
)
from faithful_core.statistics import Estimate
from lmms_eval_tasks.data.readers import stream_rows
from lmms_eval_tasks.metrics import TRUNCATION_RATE, is_judged
from lmms_eval_tasks.registry import find_benchmark, find_view
from lmms_eval_tasks.runs import RECORD_FILE, SAMPLES_FILE, Run, read_run_record
from lmms_eval_tasks.scoring import get_response_text
from lmms_eval_tasks.view import View
from lmms_faithful.leaderboards.every_eval_ever import (
    find_evaluation_records,
    parse_every_eval_ever_scores,
)
from lmms_faithful.leaderboards.model_card import MODEL_CARD_FILE, parse_model_card_scores
from lmms_faithful.leaderboards.protocol import check_protocol
from lmms_faithful.run_sources import compute_row_keys

MAX_SAMPLES_BYTES = 100_000_000
MAX_SUMMARY_BYTES = 1_000_000
MAX_CHARACTER_PAIRS = 50_000_000  # ROUGE-L takes time in answer length times response length.

_MALFORMED_CONTENT_ERRORS = (
    *(ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError),
    *(OSError, yaml.YAMLError),
)


def verify_submission(directory: Path) -> Run:
    """Check a submission's files, protocol, rows and metrics, and return its run.

    Raises:
        UserError: The submission is rejected. The message is the reason.
    """
    _check_files(directory)
    with _reject_malformed(RECORD_FILE):
        record = read_run_record(directory)
        if find_benchmark(record.task).name != record.benchmark:
            raise UserError(f"{record.task} is not a task of {record.benchmark}.")
        check_protocol(record)
    view = find_view(record.benchmark)
    with _reject_malformed(SAMPLES_FILE):
        samples = view.benchmark.parse_samples(stream_rows(directory / SAMPLES_FILE))
        run = Run(directory, record, samples)
        _check_samples(run, view)
        _check_row_identity(run, view)
        _check_unjudged_count(run)
        _check_metrics(run.metrics, _recompute_metrics(run, view))
    _check_exported_scores(run, directory / MODEL_CARD_FILE, parse_model_card_scores)
    for path in find_evaluation_records(directory):
        _check_exported_scores(run, path, parse_every_eval_ever_scores)
    return run


@contextmanager
def _reject_malformed(location: str) -> Iterator[None]:
    """Convert the exceptions that unexpected content causes to a `UserError` at `location`."""
    try:
        yield
    except ValidationError as error:
        raise UserError(f"{location}: {format_validation_error(error)}.") from None
    except _MALFORMED_CONTENT_ERRORS as error:
        raise UserError(f"{location} is malformed ({type(error).__name__}: {error}).") from None


def _check_files(directory: Path) -> None:
    if directory.is_symlink():
        raise UserError("It is a symbolic link. A submission must be a directory of regular files.")
    for path in directory.rglob("*"):
        name = path.relative_to(directory)
        if path.is_symlink() or not (path.is_file() or path.is_dir()):
            raise UserError(f"{name} is a link or a special file. Only regular files are read.")
        max_bytes = MAX_SAMPLES_BYTES if path.suffix == ".jsonl" else MAX_SUMMARY_BYTES
        if path.stat().st_size > max_bytes:
            raise UserError(f"{name} is over {max_bytes:,} bytes.")
    for required_file in (RECORD_FILE, SAMPLES_FILE):
        if not (directory / required_file).is_file():
            raise UserError(f"It has no {required_file}. Create it with `lmms-faithful submit`.")


def _check_samples(run: Run, view: View) -> None:
    for sample in run.samples:
        with _reject_malformed(sample.location):
            response = get_response_text(sample)
            if len(str(sample.get("answer"))) * len(response or "") > MAX_CHARACTER_PAIRS:
                raise sample.make_error("its answer and its response are too long to be compared.")
            if is_judged(sample) and response is None:
                raise sample.make_error("it has a verdict but no response.")
            view.validate_sample(sample)


def _check_row_identity(run: Run, view: View) -> None:
    """Check that the samples are the rows that `run.json` counts and hashes."""
    row_count, expected_count = len(run.samples), run.record.samples
    if row_count < expected_count:
        raise UserError(
            f"Rows are missing: {SAMPLES_FILE} has {row_count:,} of the run's {expected_count:,}."
        )
    if row_count > expected_count:
        raise UserError(
            f"{SAMPLES_FILE} has {row_count:,} rows, and the run had {expected_count:,}."
            + _describe_first_duplicate(run, view)
        )
    if view.benchmark.hash_rows(run.samples) != run.record.dataset.rows_hash:
        raise UserError(
            "The rows are not those of the run: one is missing, duplicated, moved or changed."
            + _describe_first_duplicate(run, view)
        )


def _describe_first_duplicate(run: Run, view: View) -> str:
    first_numbers: dict[str, int] = {}
    for number, key in enumerate(compute_row_keys(view.benchmark, run.samples), 1):
        if first_numbers.setdefault(key, number) != number:
            return f" Row {number} repeats row {first_numbers[key]}."
    return ""


def _check_unjudged_count(run: Run) -> None:
    unjudged_count = sum(not is_judged(sample) for sample in run.samples)
    if exceeds_failure_budget(unjudged_count, len(run.samples)):
        raise UserError(
            f"{unjudged_count:,} of its {len(run.samples):,} rows have no verdict, which is over "
            f"{MAX_FAILURE_PERCENT}%."
        )


def _recompute_metrics(run: Run, view: View[Any]) -> dict[str, Estimate]:
    """Compute the metrics of `run`, by a superseded definition where it states that value."""
    superseded = replace(view.benchmark, metrics=view.superseded_metrics).compute_metrics(
        run.samples
    )
    return view.benchmark.compute_metrics(run.samples) | {
        name: estimate
        for name, estimate in superseded.items()
        if name in run.metrics and _is_close(run.metrics[name].value, estimate.value)
    }


def _check_metrics(stated: Mapping[str, Estimate], recomputed: Mapping[str, Estimate]) -> None:
    for name in recomputed:
        # 0.2.0 has no truncation rate, but kept a `finish_reason` column of the user's rows.
        if name not in stated and name != TRUNCATION_RATE.name:
            raise UserError(f"Mismatch in {name}: {RECORD_FILE} omits it.")
    for name, estimate in stated.items():
        if name not in recomputed:
            raise UserError(f"Mismatch in {name}: {RECORD_FILE} states it, and no sample gives it.")
        for field, value in recomputed[name]:
            if not _is_close(stated_value := getattr(estimate, field), value):
                raise UserError(
                    f"Mismatch in {name}: {RECORD_FILE} states its {field} as "
                    f"{stated_value:.10g}, and the samples give {value:.10g}."
                )


def _check_exported_scores(
    run: Run, path: Path, parse_scores: Callable[[str], list[tuple[str, float]]]
) -> None:
    """Check that the optional export file at `path` states the same values as `run.json`."""
    if not path.exists():
        return
    with _reject_malformed(path.name):
        for name, value in parse_scores(path.read_text(encoding="utf-8-sig")):
            if not isinstance(name, str) or not isinstance(value, int | float):
                raise TypeError("a metric must be a name and a number")
            if name not in run.metrics or not _is_close(value, run.metrics[name].value):
                raise UserError(
                    f"Mismatch in {name}: the samples do not give {path.name}'s {value}."
                )


def _is_close(stated: float, recomputed: float) -> bool:
    """Compare with a tolerance, because the last digits differ between builds of scipy."""
    return math.isclose(stated, recomputed, abs_tol=1e-6)

"""The one path from responses to metrics, shared by lmms-eval, `score` and the Python API."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from faithful_core.errors import MAX_FAILURE_PERCENT, UserError, exceeds_failure_budget
from faithful_core.reasoning import strip_reasoning
from judges.base import Failure
from lmms_eval_tasks.benchmark import Benchmark, Judgement, Scorer
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.metrics import DIAGNOSTIC_METRICS, is_judged
from lmms_eval_tasks.responses import GenerationFailure, Response, find_generation_failure
from lmms_eval_tasks.runs import Run

MAX_RESPONSE_CHARACTERS = 100_000


class TooManyUnjudgedError(UserError):
    """The run is saved, but it has no score because too many of its rows are unjudged."""


def get_response_text(row: Row) -> str | None:
    """Return the `response` of `row` without its reasoning, or None if it is null."""
    row.require_column("response")
    response = row.get_optional_text("response")
    if response is None:
        return None
    text = strip_reasoning(response)
    if len(text) > MAX_RESPONSE_CHARACTERS:
        raise row.make_error(f"the response is over {MAX_RESPONSE_CHARACTERS:,} characters long.")
    return text


def judge_rows(scorer: Scorer[Any], rows: Sequence[Row]) -> list[Judgement[Any]]:
    """Judge the `response` of each row without its reasoning, even if that leaves it empty.

    This is for text whose generation cannot have failed, such as a rollout. An evaluation uses
    `judge_responses`.
    """
    return scorer.judge([row.with_columns(response=get_response_text(row) or "") for row in rows])


def judge_responses(scorer: Scorer[Any], rows: Sequence[Row]) -> list[Judgement[Any]]:
    """Judge each row whose generation succeeded, and give each other row its cause of failure."""
    errors = [describe_generation_failure(row) for row in rows]
    answered_rows = [row for row, error in zip(rows, errors, strict=True) if error is None]
    judgements = iter(judge_rows(scorer, answered_rows))
    return [Judgement(Failure(error)) if error else next(judgements) for error in errors]


def describe_generation_failure(row: Row) -> str | None:
    """Return the `error` column for a row whose generation failed, and None for any other."""
    failure = find_generation_failure(row)
    return f"generation failed: {failure.cause}" if failure else None


def finalize_run(run: Run, benchmark: Benchmark[Any], judgements: Sequence[Judgement[Any]]) -> Run:
    """Save and return `run` with `judgements` and their metrics.

    Raises:
        TooManyUnjudgedError: Over 5% of the rows are unjudged. The run is saved as `failed`.
    """
    samples = [
        benchmark.make_sample(row, judgement)
        for row, judgement in zip(run.samples, judgements, strict=True)
    ]
    metrics = benchmark.compute_metrics(samples)
    unjudged_samples = [sample for sample in samples if not is_judged(sample)]
    has_failed = exceeds_failure_budget(len(unjudged_samples), len(samples))
    if has_failed:
        diagnostics = (metric.name for metric in DIAGNOSTIC_METRICS)
        metrics = {name: metrics[name] for name in diagnostics if name in metrics}
    evidence_counts = Counter(
        source
        for judgement in judgements
        if (source := judgement.evidence_columns.get("evidence_source"))
    )
    updates = {
        "metrics": metrics,
        "status": "failed" if has_failed else "scored",
        "evidence": dict(evidence_counts),
    }
    run = replace(run, record=run.record.model_copy(update=updates), samples=samples)
    run.save()
    if has_failed:
        raise TooManyUnjudgedError(_format_unjudged_error(run, unjudged_samples))
    return run


def format_generation_failures(rows: Sequence[Row]) -> list[str]:
    """Return a line with the count, cause and remedy of each kind of failure, commonest first."""
    failures: dict[GenerationFailure, list[Response]] = {}
    for response in map(Response.from_sample, rows):
        if failure := response.find_failure():
            failures.setdefault(failure, []).append(response)
    lines = []
    for failure, responses in sorted(failures.items(), key=lambda item: -len(item[1])):
        messages = Counter(response.error for response in responses if response.error)
        del messages[failure.cause]
        detail = f" ({messages.most_common(1)[0][0]!r})" if messages else ""
        lines.append(
            f"- {_format_row_count(len(responses))}: {failure.cause}{detail}. {failure.remedy}"
        )
    return lines


def _format_unjudged_error(run: Run, unjudged_samples: Sequence[Row]) -> str:
    lines = [
        f"{len(unjudged_samples)} of {len(run.samples)} rows have no verdict, which is over "
        f"{MAX_FAILURE_PERCENT}%, so there is no score.",
        *format_generation_failures(unjudged_samples),
    ]
    judge_errors = Counter(
        sample["error"] for sample in unjudged_samples if not find_generation_failure(sample)
    )
    if judge_errors:
        lines.append(
            f"- {_format_row_count(judge_errors.total())}: the judge failed, most often with: "
            f"{judge_errors.most_common(1)[0][0]}\n  To retry them, run "
            f"`{run.record.format_resume_command(run.directory)}`."
        )
    return "\n".join([*lines, f"Responses and verdicts are kept in {run.directory}"])


def _format_row_count(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"

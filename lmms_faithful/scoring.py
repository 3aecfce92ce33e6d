"""Score responses that already exist: in a row file, in memory, or in an earlier run."""

import atexit
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

from faithful_core.errors import InvalidArgumentError, UserError
from faithful_core.files import (
    OutputConflictError,
    acquire_output_directory,
    format_json_line,
    translate_write_errors,
)
from judges.base import Usage
from judges.settings import DryRunSettings, JudgeSettings, read_settings
from lmms_eval_tasks.benchmark import Benchmark, Judgement
from lmms_eval_tasks.data.columns import ColumnMapping
from lmms_eval_tasks.data.readers import convert_records_to_rows, read_rows
from lmms_eval_tasks.data.response_formats import (
    convert_chat_response,
    get_logged_response,
    is_samples_log,
    join_samples_log,
    parse_log_task_name,
)
from lmms_eval_tasks.data.row import Row, Sample, require_columns
from lmms_eval_tasks.data.splits import Split
from lmms_eval_tasks.metrics import is_judged
from lmms_eval_tasks.registry import (
    find_benchmark,
    find_task,
    list_benchmark_names,
    list_task_names,
)
from lmms_eval_tasks.responses import Response, mark_unfinished_reasoning, parse_finish_reason
from lmms_eval_tasks.runs import RECORD_FILE, SAMPLES_FILE, DatasetRecord, Run, RunRecord, read_run
from lmms_eval_tasks.scoring import (
    TooManyUnjudgedError,
    finalize_run,
    get_response_text,
    judge_responses,
)
from lmms_eval_tasks.self_judging import check_judge_server

Source = Run | str | PathLike[str] | Iterable[Mapping[str, Any]]


class _LoadedSource(NamedTuple):
    record: RunRecord
    samples: list[Sample[Any]]
    path: Path | None
    """The row file or the run directory. None for rows in memory."""


def score(
    source: Source,
    *,
    task: str | None = None,
    output: str | PathLike[str] | None = None,
    judge: str | None = None,
    tolerance: float | None = None,
    model: str | None = None,
    columns: ColumnMapping | None = None,
    dataset_name: str | None = None,
) -> Run:
    """Judge the responses of `source` and write their run directory.

    A response that is null, empty, NaN or unfinished reasoning is a failed generation, and stays
    unjudged. An empty or "NaN" one is judged if its row's `finish_reason` is `stop`.

    Args:
        source: A row file, a list of rows, a pandas DataFrame, a samples log of lmms-eval, a run
            or its directory. A response is text, or messages in chat format.
        task: The benchmark, such as `mmmc` or `chart_faithfulness`. A run directory records it.
        output: The run directory to write. The default is a directory in the cache that is
            deleted when Python exits.
        judge: `local` or a litellm model ID. The default is `FAITHFUL_JUDGE`.
        tolerance: The relative error allowed for a number in a chart claim. On a scored run, and
            with no `judge`, this reuses the stored checks and makes no call.
        model: The name to record for the model that wrote the responses.
        columns: The name that each of our columns has in `source`, as in `{"answer": "gold"}`.
        dataset_name: The name under which results on these rows are shown. Default: the file's.

    Raises:
        UserError: The input is invalid, the judge is unavailable, or over 5% of rows are unjudged.
    """
    settings = read_settings(judge=judge, tolerance=tolerance)
    record, samples, source_path = _load_source(source, task, columns)
    if model:
        record = record.model_copy(update={"model": model})
    if dataset_name:
        record = _rename_dataset(record, dataset_name)
    loaded_source = _LoadedSource(record, samples, source_path)
    score_into = partial(_score_source, loaded_source, settings, judge, tolerance)
    return score_into(Path(output)) if output else _score_temporarily(score_into, settings)


def _score_temporarily(score_into: Callable[[Path], Run], settings: JudgeSettings) -> Run:
    """Score into a directory that is deleted at exit, since its path may outlive the run."""
    parent_directory = settings.cache_dir.expanduser().absolute() / "runs"
    with translate_write_errors(parent_directory):
        parent_directory.mkdir(parents=True, exist_ok=True)
        directory = Path(mkdtemp(prefix="run-", dir=parent_directory))
    try:
        run = score_into(directory)
    except TooManyUnjudgedError:
        raise  # Its message says how to resume from the directory.
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return run


def _score_source(
    source: _LoadedSource,
    settings: JudgeSettings,
    judge: str | None,
    tolerance: float | None,
    directory: Path,
) -> Run:
    record, samples, source_path = source
    benchmark = find_benchmark(record.benchmark)
    rejudge = benchmark.rejudge_at_tolerance
    if tolerance is not None and rejudge is None:
        raise InvalidArgumentError(
            "tolerance", f"it applies to chart claims, and {benchmark.name} has none."
        )

    if rejudge and tolerance is not None and not judge and record.status == "scored":
        judge_settings = benchmark.describe_rejudgement(record.judge_settings, tolerance)
        judgements = [rejudge(sample, tolerance) for sample in samples]
        run = Run(directory, _reset_record(record, record.judge, judge_settings), samples)
        with acquire_output_directory(directory, partial(_save_or_resume, run, source_path)):
            return finalize_run(run, benchmark, judgements)

    _reject_implicit_judge_change(record, settings)
    if generation := record.generation:
        check_judge_server(settings, generation.backend, generation.model_args)
    scorer = benchmark.create_scorer(settings)
    run = Run(directory, _reset_record(record, settings.judge, scorer.describe()), samples)
    with acquire_output_directory(directory, partial(_save_or_resume, run, source_path)) as scored:
        judgements = judge_responses(scorer, samples)
        if scored:
            _reject_lost_verdicts(scored, judgements)
        run.record.usage = scorer.usage
        return finalize_run(run, benchmark, judgements)


def dry_run(
    source: Source,
    *,
    task: str | None = None,
    judge: str | None = None,
    columns: ColumnMapping | None = None,
) -> Usage:
    """Validate the rows, and estimate what `score` would spend on them. Nothing is sent or written.

    Replies are assumed to be 50 tokens long. Calls that depend on an earlier reply, such as a retry
    or the second call on a chart response, are not counted.

    Args:
        source: The responses, as for `score`.
        task: The benchmark, as for `score`.
        judge: The judge, as for `score`.
        columns: The column mapping, as for `score`.
    """
    settings = read_settings(judge=judge)
    record, samples, _ = _load_source(source, task, columns)
    _reject_implicit_judge_change(record, settings)
    if not (settings.llm_judge or settings.llm_vision_judge):
        return Usage()
    scorer = find_benchmark(record.benchmark).create_scorer(DryRunSettings(**settings.model_dump()))
    judge_responses(scorer, samples)
    return scorer.usage


def _reject_implicit_judge_change(record: RunRecord, settings: JudgeSettings) -> None:
    """Raise if another judge's run would get `local` only because no judge was named.

    The run's judge is not adopted either, as data must leave the machine only on request.
    """
    if (
        record.escalation_judge
        and not settings.llm_judge
        and "judge" not in settings.model_fields_set
    ):
        raise UserError(
            f"This run's judge is {record.judge_name}. Set FAITHFUL_ESCALATION_JUDGE to use it "
            "again, or name another, such as `--judge local`."
        )
    if record.judge not in (None, settings.judge) and "judge" not in settings.model_fields_set:
        raise UserError(
            f"This run's judge is {record.judge}. Pass `--judge {record.judge}` to use it again, "
            "or name another, such as `--judge local`."
        )


def _rename_dataset(record: RunRecord, name: str) -> RunRecord:
    if not record.dataset.is_custom:
        raise InvalidArgumentError(
            "dataset_name", f"it names custom data, and these rows are {record.dataset.name}."
        )
    return record.model_copy(update={"dataset": record.dataset.model_copy(update={"name": name})})


def _load_source(source: Source, task: str | None, columns: ColumnMapping | None) -> _LoadedSource:
    if isinstance(source, Run):
        return _load_run(source, task, columns)
    if not isinstance(source, str | PathLike):
        return _load_rows(convert_records_to_rows(source, columns), None, task)
    path = Path(source)
    if not (path.is_dir() or path.name == RECORD_FILE):
        return _load_rows(read_rows(path, columns), path, task)
    return _load_run(read_run(path, scored=False), task, columns)


def _load_run(run: Run, task: str | None, columns: ColumnMapping | None) -> _LoadedSource:
    if columns:
        raise InvalidArgumentError("columns", f"it applies to rows, and {run.directory} is a run.")
    if task and _find_task_benchmark(task).name != run.record.benchmark:
        raise InvalidArgumentError(
            "task", f"{run.directory} is a run of {run.record.task}, not of {task}."
        )
    return _LoadedSource(run.record, run.samples, run.directory)


def _load_rows(rows: list[Row], path: Path | None, task: str | None) -> _LoadedSource:
    split = Split(rows, str(path.resolve()) if path else "rows in memory")
    if is_samples_log(rows):
        logged_task = parse_log_task_name(path) if path else None
        # `mmmc` is both a task and the benchmark of `mmmc_sample`, so the file's name decides.
        if logged_task in list_task_names() and task in (None, find_benchmark(logged_task).name):
            task = logged_task
        rows, split = _convert_samples_log(split, task)
    if task is None:
        choices = ", ".join(list_benchmark_names())
        raise InvalidArgumentError("task", f"it is required to score rows. Choose from: {choices}.")
    benchmark = _find_task_benchmark(task)
    rows = [convert_chat_response(row) for row in rows]
    require_columns(rows, [*benchmark.required_columns, "response"])
    rows = [_rename_reserved_columns(row, benchmark) for row in benchmark.validate_rows(rows)]
    for row in rows:
        get_response_text(row)
    dataset = DatasetRecord(
        name=split.dataset,
        revision=split.revision,
        rows=len(split.rows),
        unavailable_rows=split.unavailable_rows,
        rows_hash=benchmark.hash_rows(rows),
    )
    record = RunRecord(
        task=task, benchmark=benchmark.name, model=None, dataset=dataset, samples=len(rows)
    )
    return _LoadedSource(record, benchmark.parse_samples(_normalize_responses(rows)), path)


def _convert_samples_log(log: Split, task: str | None) -> tuple[list[Row], Split]:
    """Return the rows of a samples log with their responses, and the split that they are from.

    A log has the source row only if it has a `doc`, or if its columns were mapped.
    """
    docs: list[Any] = [row["doc"] if isinstance(row.get("doc"), dict) else {} for row in log.rows]
    rows = [
        Row({**doc, **row, "response": get_logged_response(row)}, row.location)
        for doc, row in zip(docs, log.rows, strict=True)
    ]
    if all("question" in row for row in rows):
        return rows, log
    if task not in list_task_names():
        raise InvalidArgumentError(
            "task",
            f"a samples log lacks its rows, so it needs one of: {', '.join(list_task_names())}.",
        )
    split = find_task(task).load_rows("test")
    return join_samples_log(log.rows, split.rows), split


def _find_task_benchmark(task: str) -> Benchmark[Any]:
    try:
        return find_benchmark(task)
    except UserError as error:
        raise InvalidArgumentError("task", str(error)) from None


def _rename_reserved_columns(row: Row, benchmark: Benchmark[Any]) -> Row:
    """Keep a column that has the name of a verdict as `input_NAME`."""
    reserved = {*benchmark.verdict_columns, "error"}
    columns = {f"input_{name}" if name in reserved else name: row[name] for name in row}
    return Row(columns, row.location)


def _normalize_responses(rows: Sequence[Row]) -> list[Row]:
    """Mark unfinished reasoning, and keep a provider's finish reason as `input_finish_reason`."""
    responses = [Response.from_sample(row) for row in rows]
    normalized_rows = []
    for row, response, marked in zip(
        rows, responses, mark_unfinished_reasoning(responses), strict=True
    ):
        changes: dict[str, Any] = {} if marked == response else {"response": marked.text}
        given_reason = row.get("finish_reason")
        if given_reason != (finish_reason := parse_finish_reason(given_reason)):
            changes |= {"finish_reason": finish_reason, "input_finish_reason": given_reason}
        normalized_rows.append(row.with_columns(**changes))
    return normalized_rows


def _reset_record(
    record: RunRecord, judge: str | None, judge_settings: dict[str, Any]
) -> RunRecord:
    """Return an unjudged copy of `record` for this judge."""
    fields = record.model_dump(exclude={"status", "metrics", "usage", "created"})
    return RunRecord(**fields | {"judge": judge, "judge_settings": judge_settings})


def _save_or_resume(run: Run, source_path: Path | None) -> Run | None:
    """Save `run` unless its directory has the responses. Return the run there if it is scored."""
    directory = run.directory
    if not (directory / RECORD_FILE).exists():
        if (directory / SAMPLES_FILE).exists() and not _is_interrupted_save(run, source_path):
            raise OutputConflictError(f"another {SAMPLES_FILE}")
        run.save()
        return None
    existing_run = read_run(directory, scored=False)
    old, new = existing_run.record, run.record
    is_same_run = (
        old.has_same_inputs(new)
        and _get_responses(existing_run) == _get_responses(run)
        and (old.model in (None, new.model) or (source_path and directory.samefile(source_path)))
    )
    is_same_judge = (old.judge, old.judge_settings) == (new.judge, new.judge_settings)
    if not is_same_run or (old.status == "scored" and not is_same_judge):
        raise OutputConflictError("the results of another run")
    return existing_run if old.status == "scored" else None


def _is_interrupted_save(run: Run, source_path: Path | None) -> bool:
    """Return whether the directory's samples equal those of `run` and are not the input file."""
    samples_path = run.directory / SAMPLES_FILE
    if source_path and samples_path.samefile(source_path):
        return False
    with translate_write_errors(samples_path):
        content = samples_path.read_bytes()
    return content == "".join(map(format_json_line, run.samples)).encode(errors="backslashreplace")


def _get_responses(run: Run) -> list[str | None]:
    return [sample.get_optional_text("response") for sample in run.samples]


def _reject_lost_verdicts(scored_run: Run, judgements: Sequence[Judgement[Any]]) -> None:
    errors = [
        judgement.error
        for sample, judgement in zip(scored_run.samples, judgements, strict=True)
        if is_judged(sample) and judgement.error is not None
    ]
    if errors:
        raise UserError(
            f"{len(errors):,} rows that have verdicts in {scored_run.directory} got none this "
            f"time, so that run is unchanged. The first cause: {errors[0]}"
        )

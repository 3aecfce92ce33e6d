"""Write a run as a leaderboard submission."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from faithful_core.errors import UserError
from faithful_core.files import (
    OutputConflictError,
    acquire_output_directory,
    open_for_atomic_write,
    remove_partial_files,
)
from lmms_eval_tasks.registry import find_view
from lmms_eval_tasks.runs import RECORD_FILE, SAMPLES_FILE, Run, RunRecord, read_run_record
from lmms_faithful.leaderboards.anonymization import anonymize_run
from lmms_faithful.leaderboards.every_eval_ever import (
    build_every_eval_ever_files,
    remove_superseded_records,
)
from lmms_faithful.leaderboards.model_card import MODEL_CARD_FILE, format_model_card
from lmms_faithful.leaderboards.verification import verify_submission
from lmms_faithful.run_sources import RunSource, StrPath, load_run


@dataclass(frozen=True)
class Submission:
    """A written submission. `rejection_reason` is None if a leaderboard would accept it."""

    directory: Path
    rejection_reason: str | None


def submit(
    run: RunSource, output: StrPath, *, model: str | None = None, organization: str = "unknown"
) -> Submission:
    """Write a run as a submission directory without API keys or local paths. Upload nothing.

    Args:
        run: A scored run, or its directory.
        output: The directory to write. Its name is the name of the submission.
        model: The model's public name. Default: the run's, or else the name of `output`.
        organization: Who ran the evaluation, for the Every Eval Ever record.

    Raises:
        UserError: `output` contains other results.
    """
    directory = Path(output)
    _write_submission(load_run(run), directory, model, organization)
    try:
        verify_submission(directory)
    except UserError as error:
        return Submission(directory, str(error))
    return Submission(directory, None)


def _write_submission(source: Run, directory: Path, model: str | None, organization: str) -> None:
    model_name = model or source.record.model or directory.resolve().name
    record = source.record.model_copy(update={"model": model_name})
    view = find_view(record.benchmark)
    public_run = replace(anonymize_run(replace(source, record=record), view), directory=directory)
    model_card = format_model_card(public_run.record)
    files: dict[str, Iterable[str]] = {MODEL_CARD_FILE: [model_card]}
    files |= build_every_eval_ever_files(public_run, view, organization)
    with acquire_output_directory(directory, lambda: _check_output(public_run, source, model_card)):
        for relative_path, lines in files.items():
            remove_partial_files((directory / relative_path).parent)
            with open_for_atomic_write(directory / relative_path) as file:
                file.writelines(lines)
        remove_superseded_records(public_run, {directory / path for path in files})
        public_run.save()


def _check_output(public_run: Run, source: Run, model_card: str) -> None:
    """Raise `OutputConflictError` if the directory has results other than this submission.

    The model card is written first, so it identifies the files of an interrupted command.
    """
    directory = public_run.directory
    if (directory / RECORD_FILE).exists():
        has_conflict = (
            directory.samefile(source.directory)
            or not (directory / MODEL_CARD_FILE).exists()
            or _identify_run(read_run_record(directory)) != _identify_run(public_run.record)
        )
    elif (directory / MODEL_CARD_FILE).exists():
        has_conflict = (directory / MODEL_CARD_FILE).read_bytes() != model_card.encode()
    else:
        has_conflict = (directory / SAMPLES_FILE).exists()
    if has_conflict:
        raise OutputConflictError("other results")


def _identify_run(record: RunRecord) -> tuple[object, ...]:
    """Return what is equal in all submissions of a run, though versions remove different paths."""
    model_names = [PureWindowsPath(name).name for name in str(record.model).split(" + ")]
    return model_names, record.task, record.judge, record.created, record.metrics

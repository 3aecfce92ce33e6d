"""The `doctor`, `score` and `evidence` commands."""

from pathlib import Path
from typing import Annotated

import typer

from lmms_faithful.cli.options import JudgeOption, RunArgument


def check_installation() -> None:
    """Check versions, task registration, the judge and the data."""
    from lmms_faithful.diagnostics import run_diagnostics

    all_passed = True
    for result in run_diagnostics():
        print(f"{'ok  ' if result.passed else 'FAIL'}  {result.subject}: {result.detail}")
        all_passed &= result.passed
    raise typer.Exit(0 if all_passed else 1)


def score_responses(
    source: Annotated[
        Path,
        typer.Argument(
            help="File of responses (JSONL, JSON, CSV, XLSX, Parquet or Arrow), a samples log of "
            "lmms-eval, or a run directory."
        ),
    ],
    output: Annotated[
        Path | None, typer.Option(help="Run directory to write. Required, except with --dry-run.")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(
            help="Task of the rows, such as mmmc or chart_faithfulness. Required for a file."
        ),
    ] = None,
    judge: JudgeOption = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            help="Relative error allowed for a number in a chart claim, such as 0.15.",
            show_default="FAITHFUL_TOLERANCE",
        ),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="Name of the model that generated the responses.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(
            "--column",
            metavar="OURS=THEIRS",
            help="Read our column OURS from the file's column THEIRS. Can be repeated.",
        ),
    ] = None,
    dataset_name: Annotated[
        str | None,
        typer.Option(help="Name of the data in tables and exports.", show_default="the file's"),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", help="Estimate the judge's requests, tokens and cost, and send nothing."
        ),
    ] = False,
) -> None:
    """Judge a file of responses, or judge a run again."""
    from lmms_eval_tasks.data.columns import parse_column_mapping
    from lmms_eval_tasks.summary import format_usage, print_summary
    from lmms_faithful import scoring

    mapping = parse_column_mapping(columns or ())
    if dry_run:
        usage = scoring.dry_run(source, task=task, judge=judge, columns=mapping)
        print(f"Estimate, with nothing sent: {format_usage(usage)}")
        return
    if output is None:
        raise typer.BadParameter(
            "a run directory is required, except with --dry-run.", param_hint="'--output'"
        )
    run = scoring.score(
        source,
        task=task,
        output=output,
        judge=judge,
        tolerance=tolerance,
        model=model,
        columns=mapping,
        dataset_name=dataset_name,
    )
    print_summary(run)


def export_chart_evidence(
    run: RunArgument,
    output: Annotated[Path, typer.Option(help="Directory to write one JSON file per chart to.")],
) -> None:
    """Export a chart run's evidence tables for correction."""
    from lmms_eval_tasks.charts.evidence import EVIDENCE_DIRECTORY_VARIABLE, export_evidence
    from lmms_eval_tasks.runs import read_run

    written_count, existing_count = export_evidence(read_run(run, scored=False).samples, output)
    print(f"Wrote {written_count:,} files to {output}, each named by its samples' `chart_hash`.")
    if existing_count:
        print(f"Left {existing_count:,} existing files unchanged.")
    print(f"Correct them, then evaluate or score with {EVIDENCE_DIRECTORY_VARIABLE}={output}.")

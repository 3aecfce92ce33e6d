"""The `report`, `compare`, `audit`, `tax` and `curves` commands."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from lmms_faithful.cli.options import RunArgument

FigureFormatOption = Annotated[
    Literal["png", "svg", "pdf"], typer.Option(help="File format of the saved figures.")
]


def write_report(
    runs: Annotated[
        list[Path],
        typer.Argument(help="Run directories, or the --output_path of an lmms-eval command."),
    ],
    output: Annotated[Path, typer.Option(help="Path of the HTML file to write.")] = Path(
        "report.html"
    ),
    figures: Annotated[
        Path | None, typer.Option(help="Directory in which to also save each figure as a file.")
    ] = None,
    figure_format: FigureFormatOption = "png",
    training: Annotated[
        list[Path] | None,
        typer.Option(help="Output directory of a trainer, to add its curves. Can be repeated."),
    ] = None,
) -> None:
    """Write an HTML report of metrics, figures and samples.

    The report is a single file that opens offline.
    """
    from lmms_faithful.reporting.html_report import report

    path = report(
        runs, output, figures=figures, figure_format=figure_format, training=training or ()
    )
    print(f"Report: {path.resolve()}")


def compare_runs(
    runs: Annotated[
        list[str],
        typer.Argument(
            help="Run directories or their parents, as PATH or NAME=PATH. Runs with the same NAME "
            "are aggregated as seeds."
        ),
    ],
    output: Annotated[
        Path | None, typer.Option(help="Directory for all tables, flipped rows and figures.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(help="Label of the run to pair the others with.", show_default="the first"),
    ] = None,
    task: Annotated[str | None, typer.Option(help="Compare only the runs of this task.")] = None,
    paired: Annotated[
        bool,
        typer.Option(
            "--paired/--unpaired",
            help="Compute paired differences, which need the same rows and judge in every run.",
        ),
    ] = True,
    table_format: Annotated[
        Literal["markdown", "csv", "latex"],
        typer.Option("--format", help="Format of the printed tables."),
    ] = "markdown",
    metrics: Annotated[
        list[str] | None,
        typer.Option(help="Comma-separated metrics of one results table, instead of the defaults."),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Also give the results for each value of this column."),
    ] = None,
    decimals: Annotated[int, typer.Option(help="Decimal places in Markdown and LaTeX.")] = 2,
    figure_format: FigureFormatOption = "png",
) -> None:
    """Compare runs, with paired differences and flipped rows."""
    from lmms_faithful.analysis.compare import compare
    from lmms_faithful.reporting.tables import format_tables
    from lmms_faithful.run_sources import parse_named_paths

    comparison = compare(
        parse_named_paths(runs),
        output=output,
        baseline=baseline,
        task=task,
        paired=paired,
        metrics=" ".join(metrics or ()).replace(",", " ").split(),
        by=by,
        decimals=decimals,
        figure_format=figure_format,
    )
    print(format_tables(comparison.build_tables(), table_format))
    for note in comparison.collect_notes():
        typer.echo(note, err=True)
    if output:
        typer.echo(f"Tables, flipped rows and figures: {output}", err=True)


def audit_judge(
    run: RunArgument,
    other: Annotated[
        Path | None, typer.Argument(help="Run of the same responses under another judge.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="Labels file that was saved from the labelling page.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            help="Labelling page to write (audit.html by default). With --labels or a second run, "
            "a directory for the tables."
        ),
    ] = None,
    size: Annotated[int, typer.Option(help="Number of rows to sample for labelling.")] = 100,
    seed: Annotated[int, typer.Option(help="Random seed for sampling rows.")] = 0,
) -> None:
    """Check a judge against your labels or another judge.

    With only a run, write a page for labelling a random sample of its rows. With --labels, print
    the judge's agreement with the labels, and rates corrected for its bias. With a second run,
    print the agreement of the two judges.
    """
    from lmms_faithful.analysis.audit import MIN_LABEL_COUNT, audit, compare_judges
    from lmms_faithful.analysis.audit_labels import LABELS_FILE, draw_audit
    from lmms_faithful.reporting.tables import format_tables, save_tables

    if other and labels:
        raise typer.BadParameter(
            f"cannot be combined with a second run ({other}).", param_hint="'--labels'"
        )
    if other:
        result = compare_judges(run, other)
    elif labels:
        result = audit(run, labels)
    else:
        page = draw_audit(run, output or "audit.html", size=size, seed=seed)
        next_command = shlex.join(["lmms-faithful", "audit", str(run), "--labels", LABELS_FILE])
        print(f"Label the rows in {page.resolve()}, save, and run `{next_command}`.")
        return
    tables = result.build_tables()
    print(format_tables(tables))
    if labels and not result.corrected:
        print(f"To correct a rate, label at least {MIN_LABEL_COUNT} of its rows.")
    if output:
        save_tables(tables, output)


def show_alignment_tax(
    results: Annotated[
        list[str],
        typer.Argument(
            help="lmms-eval result files or directories, as PATH or NAME=PATH. The first is the "
            "base model's."
        ),
    ],
    output: Annotated[
        Path | None, typer.Option(help="Directory for the table and the radar chart.")
    ] = None,
    figure_format: FigureFormatOption = "png",
) -> None:
    """Show the alignment tax on general benchmarks.

    Each score is also given as a percentage of the base model's.
    """
    from lmms_faithful.analysis.alignment_tax import alignment_tax
    from lmms_faithful.run_sources import parse_named_paths

    tax = alignment_tax(parse_named_paths(results), output=output, figure_format=figure_format)
    print(tax.build_table().to_markdown(), *tax.collect_notes(), sep="\n")
    if output:
        print(f"Table and radar chart: {output}")


def plot_curves(
    trainings: Annotated[
        list[Path], typer.Argument(help="Output directories of trainers, or their parents.")
    ],
    output: Annotated[Path, typer.Option(help="Directory to save the figures in.")],
    smoothing: Annotated[
        float,
        typer.Option(help="Weight of the past in the moving average, in [0, 1). 0 disables it."),
    ] = 0.6,
    figure_format: FigureFormatOption = "png",
) -> None:
    """Plot training curves, with mean and deviation over seeds."""
    from faithful_core.plotting import save_plots
    from lmms_faithful.reporting.training_curves import plot_training_curves

    print(*save_plots(plot_training_curves(trainings, smoothing), output, figure_format), sep="\n")

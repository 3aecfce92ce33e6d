"""The `submit` and `leaderboard` commands."""

from pathlib import Path
from typing import Annotated

import typer

from lmms_faithful.cli.options import RunArgument


def write_submission(
    run: RunArgument,
    output: Annotated[
        Path, typer.Option(help="Submission directory to write, such as submissions/NAME.")
    ],
    model: Annotated[
        str | None, typer.Option(help="Public name of the model.", show_default="the run's")
    ] = None,
    organization: Annotated[
        str, typer.Option(help="Name of the organization that ran the evaluation.")
    ] = "unknown",
) -> None:
    """Package a run as a leaderboard submission.

    API keys, server addresses and local paths are removed. Nothing is uploaded.
    """
    from lmms_faithful.leaderboards.submission import submit

    submission = submit(run, output, model=model, organization=organization)
    if reason := submission.rejection_reason:
        typer.echo(f"Warning: a leaderboard will reject this submission. {reason}", err=True)
    print(f"Submission: {submission.directory}")


def build_leaderboard(
    submissions: Annotated[
        Path, typer.Argument(help="Directory with one subdirectory per submission.")
    ],
    output: Annotated[Path, typer.Option(help="Directory to write the site to.")],
    official: Annotated[
        bool,
        typer.Option("--official", help="Accept only submissions on their task's test split."),
    ] = False,
) -> None:
    """Verify submissions and build a static leaderboard site.

    The exit status is 1 if any submission is rejected.
    """
    from lmms_faithful.leaderboards.site import leaderboard

    site = leaderboard(submissions, output, official=official)
    for name, reason in site.rejected.items():
        typer.echo(f"Rejected {name}: {reason}", err=True)
    accepted_count = sum(len(table.rows) for table in site.tables)
    print(f"{accepted_count} accepted, {len(site.rejected)} rejected. Site: {site.page}")
    if site.rejected:
        raise typer.Exit(1)

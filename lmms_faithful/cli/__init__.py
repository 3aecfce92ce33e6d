"""The `lmms-faithful` command line.

A command parses its options, calls one function and prints. It imports that function inside its
body, so that `--help` loads no heavy library. The first line of its docstring is its summary in
`--help`.
"""

import gc
import io
import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import lmms_faithful
from faithful_core.errors import InvalidArgumentError
from faithful_core.exit_handling import exit_on_error
from lmms_faithful.cli import analysis, datasets, experiments, leaderboards, scoring

_COMMANDS: dict[str, Callable[..., None]] = {
    "doctor": scoring.check_installation,
    "score": scoring.score_responses,
    "evidence": scoring.export_chart_evidence,
    "report": analysis.write_report,
    "compare": analysis.compare_runs,
    "audit": analysis.audit_judge,
    "tax": analysis.show_alignment_tax,
    "curves": analysis.plot_curves,
    "submit": leaderboards.write_submission,
    "leaderboard": leaderboards.build_leaderboard,
    "align": experiments.run_alignment,
    "study": experiments.run_study,
    "review": datasets.review_dataset,
}
_BUILD_COMMANDS: dict[str, Callable[..., None]] = {
    "conflicts": datasets.build_conflict_dataset,
    "charts": datasets.build_chart_dataset,
}


class _Command(TyperCommand):
    """A command that reports an `InvalidArgumentError` under the flag that supplied the value."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except InvalidArgumentError as error:
            for parameter in self.params:
                if parameter.name == error.name:
                    raise typer.BadParameter(error.reason, ctx, param_hint=parameter.opts) from None
            raise


class _ExperimentCommand(_Command):
    """A command with worker processes. SIGTERM and Ctrl-C stop them, and print how to resume."""

    def invoke(self, ctx: Any) -> Any:
        with exit_on_error(interrupt_on_sigterm=True):
            return super().invoke(ctx)


def _create_command_group(summary: str, commands: Mapping[str, Callable[..., None]]) -> typer.Typer:
    group = typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, command in commands.items():
        is_experiment = command in (experiments.run_alignment, experiments.run_study)
        group.command(name, cls=_ExperimentCommand if is_experiment else _Command)(command)
    return group


app = _create_command_group(
    "Measure and reduce what vision-language models say that their image does not support.",
    _COMMANDS,
)
app.add_typer(
    _create_command_group("Build training and test datasets.", _BUILD_COMMANDS), name="build"
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"lmms-faithful {lmms_faithful.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line, and print a `UserError` without a traceback."""
    gc.set_threshold(20_000)  # A full collection traverses all of litellm and stalls requests.
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal may not encode every response.
        sys.stdout.reconfigure(errors="replace")
    with exit_on_error():
        app()

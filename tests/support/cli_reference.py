"""Generation of docs/cli.md from the command's help. `make cli-reference` runs this module."""

import typer.main

from lmms_faithful.cli import app
from tests.support.manual import DOCS_DIRECTORY

CLI_REFERENCE_PATH = DOCS_DIRECTORY / "cli.md"
_INTRODUCTION = """\
# Command line

<!-- Generated from the help texts by `make cli-reference`. Do not edit. -->

This page is the `--help` of each `lmms-faithful` command. Evaluation runs through
[`lmms-eval`](tasks.md), and the trainers have [their own flags](training.md#command-line-flags).
"""


def render_cli_reference():
    """Return the page, with a section for each command."""
    sections = _render_sections(typer.main.get_command(app), "lmms-faithful", parent=None)
    return "\n".join([_INTRODUCTION, *sections])


def _render_sections(command, name, parent):
    context = command.make_context(
        name, [], parent=parent, resilient_parsing=True, terminal_width=80
    )
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        yield from _render_sections(subcommand, subcommand_name, context)


if __name__ == "__main__":
    CLI_REFERENCE_PATH.write_text(render_cli_reference(), encoding="utf-8")

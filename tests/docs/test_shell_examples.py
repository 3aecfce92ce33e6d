"""Every command and flag in the manual's shell examples exists."""

import contextlib
import functools
import io
import re
import runpy
import shlex
import sys
from itertools import dropwhile, takewhile
from pathlib import Path
from unittest import mock

import pytest
import typer.main
from lmms_eval.__main__ import parse_eval_args

from lmms_faithful.cli import app
from tests.support.manual import PAGES, REPOSITORY_ROOT, find_code_blocks
from trainers.recipe_files import read_recipe

RELEASED_COMMANDS_PAGE = Path(__file__).with_name("released_commands.md")
THIRD_PARTY_PROGRAMS = {"export", "git", "pip", "pre-commit", "pytest", "source", "uv"}


def list_commands():
    """Return each command of each `sh` block as words, without leading variable assignments."""
    return [
        pytest.param(words, id=f"{block.location}:{index}")
        for block in find_code_blocks("sh", [*PAGES, RELEASED_COMMANDS_PAGE])
        for index, line in enumerate(block.code.replace("\\\n", " ").splitlines())
        if (words := list(dropwhile(re.compile(r"\w+=").match, shlex.split(line, comments=True))))
    ]


def run_module(module):
    if module == "lmms_eval":  # its top-level help lists only subcommands
        parse_eval_args()
    else:
        runpy.run_module(module, run_name="__main__")


@functools.cache
def get_module_flags(module):
    """Return the flags that `python -m module --help` defines."""
    with (
        mock.patch.object(sys, "argv", [module, "--help"]),
        contextlib.redirect_stdout(io.StringIO()) as output,
        pytest.raises(SystemExit) as exit_info,
    ):
        run_module(module)
    assert exit_info.value.code == 0
    help_text = re.sub(r"\x1b\[[\d;]*m", "", output.getvalue())
    definitions = re.findall(r"^  (-\S.*?)(?:  |$)", help_text, re.MULTILINE)
    return set(re.findall(r"--[\w-]+", " ".join(definitions)))


def get_cli_flags(arguments):
    command = typer.main.get_command(app)
    for name in takewhile(lambda word: not word.startswith("-"), arguments):
        if hasattr(command, "commands"):
            command = command.commands[name]
    return {"--help", *(flag for option in command.params for flag in option.opts)}


def find_unknown_flags(arguments, known_flags):
    return {word.partition("=")[0] for word in arguments if word.startswith("--")} - known_flags


def find_unknown_names(words):
    """Return the flags or make targets in a command that its program does not define."""
    match words:
        case ["lmms-faithful", *arguments]:
            return find_unknown_flags(arguments, get_cli_flags(arguments))
        case ["lmms-eval", *arguments]:
            return find_unknown_flags(arguments, get_module_flags("lmms_eval"))
        case ["accelerate", "launch", *arguments]:
            index = arguments.index("-m")
            launcher_flags = get_module_flags("accelerate.commands.launch")
            unknown_flags = find_unknown_flags(arguments[:index], launcher_flags)
            return unknown_flags | find_unknown_names(["python", *arguments[index:]])
        case ["python", "-m", "trainers", "--config", recipe, *arguments]:
            trainer_flags = get_module_flags(f"trainers.{read_recipe(recipe).trainer}")
            return find_unknown_flags(arguments, get_module_flags("trainers") | trainer_flags)
        case ["python", "-m", module, *arguments]:
            return find_unknown_flags(arguments, get_module_flags(module) | {"--help"})
        case ["make", *arguments]:
            makefile = (REPOSITORY_ROOT / "Makefile").read_text()
            targets = re.findall(r"^([\w-]+):", makefile, re.MULTILINE)
            return {word for word in arguments if "=" not in word} - set(targets)
        case [program, *_]:
            return {program} - THIRD_PARTY_PROGRAMS


@pytest.mark.parametrize("words", list_commands())
def test_shell_example_uses_existing_flags(words):
    assert find_unknown_names(words) == set()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("lmms-faithful build charts --teacher x --judges y", {"--judges"}),
        ("lmms-eval --tasks mmmc --output results", {"--output"}),
        ("accelerate launch --ranks 2 -m trainers.sft --peft x --beta 1", {"--ranks", "--beta"}),
        ("python -m trainers --config smolvlm-dpo --beta 1 --seed-list 0", {"--seed-list"}),
        ("make demo manual", {"manual"}),
        ("lmms_faithful score", {"lmms_faithful"}),
    ],
)
def test_unknown_flag_is_detected(command, expected):
    assert find_unknown_names(command.split()) == expected

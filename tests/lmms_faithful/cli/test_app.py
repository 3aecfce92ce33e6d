"""Conventions that hold for every command."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import lmms_faithful
from faithful_core.files import write_jsonl
from lmms_faithful.cli import app
from tests.support.run_factories import invoke_cli, make_chart_run, make_conflict_rows
from trainers.records import TrainingRecord


def walk_commands(command, path=()):
    yield path, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from walk_commands(subcommand, (*path, name))


COMMANDS = dict(walk_commands(typer.main.get_command(app)))
GROUP_PATHS = [path for path, command in COMMANDS.items() if hasattr(command, "commands")]
each_command = pytest.mark.parametrize("path", COMMANDS, ids=lambda path: " ".join(path) or "root")


def render_help(path, flag="--help"):
    result = CliRunner().invoke(app, [*path, flag], prog_name="lmms-faithful", terminal_width=78)
    assert result.exit_code == 0
    return result.stdout


def list_options(path):
    return [parameter for parameter in COMMANDS[path].params if parameter.opts[0].startswith("--")]


def test_app_has_all_documented_commands():
    assert {" ".join(path) for path in COMMANDS if path} == {
        *("align", "audit", "build", "build charts", "build conflicts", "compare", "curves"),
        *("doctor", "evidence", "leaderboard", "report", "review", "score", "study", "submit"),
        "tax",
    }


@pytest.mark.parametrize("path", GROUP_PATHS)
def test_help_lists_each_summary_in_full_on_one_line(path):
    lines = render_help(path).partition("Commands:\n")[2].splitlines()
    assert dict(line.split(maxsplit=1) for line in lines) == {
        name: command.help.splitlines()[0] for name, command in COMMANDS[path].commands.items()
    }


@each_command
def test_help_fits_80_columns_and_has_short_flag(path):
    text = render_help(path)
    assert max(map(len, text.splitlines())) <= 80
    assert render_help(path, "-h") == text


@each_command
def test_help_describes_command_and_each_parameter_in_a_full_phrase(path):
    texts = [COMMANDS[path].help, *(parameter.help for parameter in COMMANDS[path].params)]
    for text in texts:
        assert text.endswith(".")
        assert len(text.partition(". ")[0].split()) >= 2
        assert len(text.split()) >= 4
        assert not re.match(r"(Of|For|Such as|Which|How|At most) ", text)


@each_command
def test_help_marks_each_required_parameter(path):
    required_count = sum(parameter.required for parameter in COMMANDS[path].params)
    assert len(re.findall(r"\brequired\]", render_help(path))) == required_count


@pytest.mark.parametrize(
    ("path", "flag"),
    [
        (path, option.opts[0])
        for path in COMMANDS
        for option in list_options(path)
        if re.search(rf"{option.opts[0]} <(int|float|\w+\|)", render_help(path))
    ],
)
def test_error_names_flag_of_unparsable_value(path, flag):
    result = invoke_cli(*path, flag, "nonsense")
    assert result.exit_code == 2
    assert f"Invalid value for '{flag}'" in result.stderr


@pytest.mark.parametrize(
    ("command_line", "flag", "value"),
    [
        ("score run --output out", "--tolerance", "5"),
        ("score rows.jsonl --output out", "--task", "nonsense"),
        ("report run", "--output", "report.txt"),
        ("compare run", "--baseline", "nonsense"),
        ("compare run", "--task", "nonsense"),
        ("audit run", "--size", "0"),
        ("curves training --output out", "--smoothing", "1.5"),
        ("build conflicts --annotations rows.jsonl --output out", "--types", "nonsense"),
        ("align --config smolvlm --output out", "--stages", "nonsense"),
    ],
)
def test_error_names_flag_and_value_that_the_command_rejects(
    tmp_path, monkeypatch, command_line, flag, value
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # `align` installs a SIGTERM handler.
    make_chart_run(tmp_path / "run")
    TrainingRecord(trainer="sft", model="m", seed=0, settings={}).save(tmp_path / "training")
    write_jsonl(tmp_path / "rows.jsonl", make_conflict_rows("ar"))
    result = invoke_cli(*command_line.split(), flag, value)
    assert result.exit_code == 2
    error = result.stderr.partition("Error: ")[2]
    assert error.startswith(f"Invalid value for '{flag}': ")
    assert value in error
    assert "FAITHFUL_" not in error


def test_error_names_variable_that_supplied_the_value(tmp_path, monkeypatch):
    run = make_chart_run(tmp_path / "run")
    monkeypatch.setenv("FAITHFUL_TOLERANCE", "5")
    with pytest.raises(lmms_faithful.UserError, match="FAITHFUL_TOLERANCE"):
        invoke_cli("score", run.directory, "--judge", "local", "--output", tmp_path / "out")


def test_version_is_that_of_pyproject():
    pyproject = (Path(__file__).parents[3] / "pyproject.toml").read_text()
    version = tomllib.loads(pyproject)["project"]["version"]
    assert lmms_faithful.__version__ == version
    assert invoke_cli("--version").stdout == f"lmms-faithful {version}\n"


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["align", "-h"]])
def test_help_and_version_import_no_heavy_library(arguments):
    code = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from lmms_faithful.cli import main; main()"
    )
    command = [sys.executable, "-c", code, *arguments]
    modules = set(
        subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    )
    assert "typer" in modules
    assert not modules & {"torch", "litellm", "lmms_eval", "pandas", "numpy"}
    if arguments[0] not in COMMANDS[()].commands:  # typer itself imports it to parse a subcommand.
        assert "pydantic" not in modules

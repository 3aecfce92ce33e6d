import errno
import signal

import pytest

from faithful_core.errors import UserError
from faithful_core.exit_handling import exit_on_error, exit_on_error_under_lmms_eval

USER_ERRORS = [
    (UserError("Invalid row."), "^Error: Invalid row.$"),
    (OSError(errno.ENOSPC, "No space left", "a.log"), "^Error: Cannot write a.log: No space left"),
    (RuntimeError("gloo/transport: closed"), "^Error: Lost the connection to another rank"),
]


def cli_evaluate(error):
    """Raise `error` under a function with the name of the `lmms-eval` command's entry point."""
    with exit_on_error_under_lmms_eval():
        raise error


@pytest.mark.parametrize(("error", "message"), [*USER_ERRORS, (KeyboardInterrupt(), "^Interrupt")])
def test_exit_on_error_exits_with_message(error, message):
    with pytest.raises(SystemExit, match=message), exit_on_error():
        raise error


def test_exit_on_error_propagates_bug():
    with pytest.raises(KeyError), exit_on_error():
        raise KeyError("name")


def test_exit_on_error_handles_sigterm_as_interrupt():
    previous_handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        with pytest.raises(SystemExit, match="resume"), exit_on_error(interrupt_on_sigterm=True):
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@pytest.mark.parametrize(("error", "message"), USER_ERRORS)
def test_user_error_under_lmms_eval_command_exits_without_traceback(error, message, capsys):
    with pytest.raises(SystemExit, match=message):
        cli_evaluate(error)
    assert capsys.readouterr().err == ""


def test_bug_under_lmms_eval_command_exits_with_traceback(capsys):
    with pytest.raises(SystemExit, match=r"^Error: KeyError\('name'\)"):
        cli_evaluate(KeyError("name"))
    assert "Traceback" in capsys.readouterr().err


def test_user_error_under_lmms_eval_python_api_propagates():
    with pytest.raises(UserError), exit_on_error_under_lmms_eval():
        raise UserError("Invalid row.")

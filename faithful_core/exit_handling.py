"""Turn errors into exit statuses, so that only a bug shows a traceback."""

import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from faithful_core.distributed import destroy_process_group, translate_lost_rank_error
from faithful_core.errors import UserError
from faithful_core.files import translate_disk_full_error


@contextmanager
def exit_on_error(*, interrupt_on_sigterm: bool = False) -> Iterator[None]:
    """Run the body of a command or a rank, and exit with status 1 on a `UserError` or Ctrl-C.

    A full disk and a lost rank count as user errors. Any other exception propagates. On success,
    the process group is destroyed if there is one.

    Args:
        interrupt_on_sigterm: Handle SIGTERM as Ctrl-C from now on, so that cleanup code runs and
            worker processes are stopped.
    """
    if interrupt_on_sigterm:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _exit_on_user_error():
            yield
    except KeyboardInterrupt:
        sys.exit("Interrupted. Run the same command again to resume.")
    destroy_process_group()


@contextmanager
def exit_on_error_under_lmms_eval() -> Iterator[None]:
    """Convert any exception to `SystemExit` if the `lmms-eval` command is running this code.

    That command logs an exception and exits with status 0; only `SystemExit` gets through it.
    Under lmms-eval's Python API, exceptions propagate unchanged.
    """
    if not is_under_lmms_eval_command():
        yield
        return
    try:
        with _exit_on_user_error():
            yield
    except Exception as error:
        traceback.print_exc()
        raise SystemExit(f"Error: {error!r}") from error


def is_under_lmms_eval_command() -> bool:
    """Return whether the `lmms-eval` command's entry point is on this thread's call stack."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_name == "cli_evaluate" for frame, _ in frames)


@contextmanager
def _exit_on_user_error() -> Iterator[None]:
    try:
        with translate_disk_full_error(), translate_lost_rank_error():
            yield
    except UserError as error:
        raise SystemExit(f"Error: {error}") from error

"""Collective operations over `torch.distributed` that also work in a single process."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from faithful_core.errors import UserError


def gather_and_run_on_main_process[Item, Result](
    items: list[Item], function: Callable[[list[Item]], Result]
) -> Result:
    """Call `function` on rank 0 with the `items` of all ranks, and broadcast its result.

    If `function` raises, every rank raises.
    """
    distributed = _get_initialized_distributed()
    if distributed is None:
        return function(items)
    items_by_rank: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(items_by_rank, items)
    broadcast: list[Any] = [UserError("Rank 0 failed. Its error message gives the cause.")]
    try:
        if distributed.get_rank() == 0:
            broadcast = [function([item for rank_items in items_by_rank for item in rank_items])]
    finally:
        distributed.broadcast_object_list(broadcast)
    if isinstance(broadcast[0], UserError):
        raise broadcast[0]
    result: Result = broadcast[0]
    return result


@contextmanager
def translate_lost_rank_error() -> Iterator[None]:
    """Convert a failed collective operation to a `UserError`.

    The tracebacks of the surviving ranks would hide the message of the rank that failed.
    """
    try:
        yield
    except RuntimeError as error:
        collective_error = getattr(sys.modules.get("torch.distributed"), "DistError", ())
        if not (isinstance(error, collective_error) or "gloo/transport" in str(error)):
            raise
        raise UserError(
            f"Lost the connection to another rank, whose error message may give the cause. {error}"
        ) from error


def destroy_process_group() -> None:
    """Destroy the default process group, if there is one."""
    if distributed := _get_initialized_distributed():
        distributed.destroy_process_group()


def _get_initialized_distributed() -> ModuleType | None:
    """Return `torch.distributed` if it has a process group, without importing torch."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed
    return None

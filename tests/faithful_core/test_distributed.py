import multiprocessing
import os

import pytest
from torch import distributed

from faithful_core.distributed import gather_and_run_on_main_process, translate_lost_rank_error
from faithful_core.errors import UserError


def run_rank(rank, store, messages):
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    try:
        with translate_lost_rank_error():
            gather_and_run_on_main_process([], lambda _: os._exit(9))
    except UserError as error:
        messages.put(str(error))


def test_lost_rank_raises_user_error_without_hanging(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    fork = multiprocessing.get_context("fork")
    messages = fork.Queue()
    for rank in range(2):
        fork.Process(
            target=run_rank, args=(rank, tmp_path / "store", messages), daemon=True
        ).start()
    assert messages.get(timeout=300).startswith("Lost the connection to another rank")


def test_other_runtime_error_propagates():
    with pytest.raises(RuntimeError, match="shape"), translate_lost_rank_error():
        raise RuntimeError("shape mismatch")

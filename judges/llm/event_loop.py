"""The background event loop on which every LLM request runs.

A notebook's loop is already running, and litellm binds its connections to one loop.
"""

import asyncio
import atexit
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

_CLOSE_TIMEOUT_SECONDS = 5


class _LoopThread(threading.Thread):
    """Runs `loop` until `stop`, then closes litellm's connections and cancels its tasks."""

    def __init__(self) -> None:
        super().__init__(name="judge", daemon=True)
        self.loop = asyncio.new_event_loop()
        self._should_stop = asyncio.Event()

    def run(self) -> None:
        asyncio.run(self._serve(), loop_factory=lambda: self.loop)

    def stop(self) -> None:
        if self.is_alive():
            self.loop.call_soon_threadsafe(self._should_stop.set)
            self.join(2 * _CLOSE_TIMEOUT_SECONDS)

    async def _serve(self) -> None:
        await self._should_stop.wait()
        from judges.llm.litellm_import import litellm

        with suppress(TimeoutError):
            await asyncio.wait_for(litellm.close_litellm_async_clients(), _CLOSE_TIMEOUT_SECONDS)


_thread: _LoopThread | None = None
_lock = threading.Lock()


def run_coroutine[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run `coroutine` on the background event loop, and wait for its result."""
    thread = _get_loop_thread()
    future = asyncio.run_coroutine_threadsafe(coroutine, thread.loop)
    try:
        return future.result()
    finally:
        future.cancel()  # on Ctrl-C
        # litellm registers exit handlers during its calls. They use this loop's connections and
        # queues from another thread, so the loop must stop first. The last handler runs first.
        atexit.unregister(thread.stop)
        atexit.register(thread.stop)


def _get_loop_thread() -> _LoopThread:
    """Return the running thread. Start one on first use, and again in a forked child."""
    global _thread
    with _lock:
        if _thread is None or not _thread.is_alive():
            _thread = _LoopThread()
            _thread.start()
        return _thread

"""Get a valid reply to a request: retries, follow-ups, and detection of a server that hangs."""

import asyncio
import random
import time
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from faithful_core.errors import JudgeUnavailableError
from judges.llm.errors import (
    AccessError,
    InvalidReplyError,
    NonRetryableError,
    RateLimitError,
    RequestTimeoutError,
    RetryableError,
    TruncatedReplyError,
)
from judges.llm.rate_limiter import AdaptiveLimiter
from judges.llm.request import AnyRequest, Message
from judges.settings import JudgeSettings

if TYPE_CHECKING:
    from judges.llm.transport import Transport

RATE_LIMIT_BACKOFF_SECONDS = (0.5, 2, 10, 50)
"""The waits of a request while no other succeeds. Their sum exceeds a one-minute quota window."""

_INITIAL_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30
_MAX_RETRY_AFTER_SECONDS = 300
_MAX_TIMEOUTS_WITH_SCHEMA = 2
_MIN_OUTAGE_SECONDS = 10
_MIN_PING_TIMEOUT_SECONDS = 2


class RetryingSender:
    """Retries requests under adaptive limits. Sends nothing after a `JudgeUnavailableError`.

    Attributes:
        has_access: Whether the model is known to exist and to accept the API key.
    """

    def __init__(self, model: str, transport: "Transport", settings: JudgeSettings) -> None:
        self.has_access = False
        self.transport = transport
        self.limiter = AdaptiveLimiter(settings.concurrency, settings.requests_per_minute)
        self._model = model
        self._max_attempts = settings.attempts
        self._timeout = settings.timeout
        self._ping_timeout = max(settings.timeout / 4, _MIN_PING_TIMEOUT_SECONDS)
        self._fatal_error: JudgeUnavailableError | None = None
        self._in_flight = 0
        self._silence_start: float | None = None
        self._random = random.Random()  # the global generator belongs to a seeded training run

    async def run_batch[Result](self, batch: Coroutine[Any, Any, Result]) -> Result:
        """Run `batch`, which calls `request_reply`, and cancel it if the server hangs.

        Raises:
            JudgeUnavailableError: Nothing was answered for two timeouts, and neither is a ping.
        """
        self.limiter.start_batch()
        self._silence_start = None
        try:
            async with asyncio.TaskGroup() as tasks:
                watchdog = tasks.create_task(self._raise_on_hang())
                result = await batch
                watchdog.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return result

    async def request_reply(self, request: AnyRequest) -> BaseModel:
        """Return the parsed reply.

        A reply that reaches the token cap is requested again without the schema, under which some
        servers generate endless whitespace. An invalid reply gets a follow-up with the error.
        """
        text, use_schema = "", True
        try:
            try:
                text = await self._send_with_retries(request, [], use_schema)
            except TruncatedReplyError:
                use_schema = False
                text = await self._send_with_retries(request, [], use_schema)
            return request.parse_reply(text)
        except TruncatedReplyError:
            raise
        except InvalidReplyError as error:
            follow_up = [
                {"role": "assistant", "content": text[:2000].strip() or "(no usable reply)"},
                {"role": "user", "content": f"Invalid reply: {error}. Send only the JSON object."},
            ]
        return request.parse_reply(await self._send_with_retries(request, follow_up, use_schema))

    def has_exceeded_outage(self, retry_after: float = 0) -> bool:
        """Return whether every call has been rate limited for twice as long as retries last."""
        retry_seconds = sum(RATE_LIMIT_BACKOFF_SECONDS[: self._max_attempts - 1])
        max_seconds = max(_MIN_OUTAGE_SECONDS, 2 * retry_seconds, 2 * retry_after)
        return self.limiter.get_outage_seconds() > max_seconds

    async def _send_with_retries(
        self, request: AnyRequest, follow_up: list[Message], use_schema: bool
    ) -> str:
        failure_count = timeout_count = rate_limit_count = 0
        success_count = self.limiter.success_count
        while True:
            try:
                use_schema = use_schema and timeout_count < _MAX_TIMEOUTS_WITH_SCHEMA
                return await self._send_once(request, follow_up, use_schema)
            except RetryableError as error:
                if isinstance(error, RateLimitError):
                    # While other requests succeed, this one only has to wait for its turn.
                    if self.limiter.success_count > success_count:
                        success_count, rate_limit_count = self.limiter.success_count, 0
                    attempt = rate_limit_count = rate_limit_count + 1
                    delay = RATE_LIMIT_BACKOFF_SECONDS[:attempt][-1]
                else:
                    attempt = failure_count = failure_count + 1
                    timeout_count += isinstance(error, RequestTimeoutError)
                    delay = min(_INITIAL_BACKOFF_SECONDS * 2 ** (attempt - 1), _MAX_BACKOFF_SECONDS)
                if (
                    attempt >= self._max_attempts
                    or error.retry_after > _MAX_RETRY_AFTER_SECONDS
                    or self.has_exceeded_outage(error.retry_after)
                ):
                    raise
                await asyncio.sleep(max(delay * self._random.uniform(1, 1.2), error.retry_after))

    async def _send_once(
        self, request: AnyRequest, follow_up: list[Message], use_schema: bool
    ) -> str:
        async with self.limiter.acquire():
            if self._fatal_error:
                raise self._fatal_error
            try:
                return await self._send_and_track(request, follow_up, use_schema)
            except JudgeUnavailableError as error:
                self._fatal_error = error
                raise

    async def _send_and_track(
        self, request: AnyRequest, follow_up: list[Message], use_schema: bool
    ) -> str:
        """Send one request, and record since when the server has owed a response."""
        self._in_flight += 1
        self._silence_start = self._silence_start or time.monotonic()
        has_timed_out = False
        try:
            text = await self.transport.send_request(request, follow_up, use_schema=use_schema)
        except RequestTimeoutError:
            has_timed_out = True
            raise
        except AccessError:
            await self._check_access()
            raise
        finally:
            self._in_flight -= 1
            if not has_timed_out:
                self._silence_start = time.monotonic() if self._in_flight else None
        self.has_access = True
        return text

    async def _check_access(self) -> None:
        """Raise `JudgeUnavailableError` if a request with no row also gets a 403 or 404."""
        if self.has_access:
            return
        try:
            await self.transport.send_ping(self._ping_timeout)
        except AccessError as error:
            raise JudgeUnavailableError(error.fatal_message) from None
        except (RetryableError, NonRetryableError):
            return
        self.has_access = True

    async def _raise_on_hang(self) -> None:
        max_silence = 2 * self._timeout + _MIN_PING_TIMEOUT_SECONDS
        while True:
            silence_start = self._silence_start
            silence = time.monotonic() - silence_start if silence_start else 0
            if silence < max_silence:
                await asyncio.sleep(max_silence - silence)
                continue
            try:
                await self.transport.send_ping(self._ping_timeout)
            except RequestTimeoutError:
                if self._silence_start == silence_start:
                    raise JudgeUnavailableError(
                        f"The judge {self._model} has answered nothing for "
                        f"{silence + self._ping_timeout:.0f} s. Check its server, or raise "
                        "FAITHFUL_TIMEOUT. Its verdicts so far are cached."
                    ) from None
            except (RetryableError, NonRetryableError):
                pass
            self._silence_start = time.monotonic() if self._in_flight else None

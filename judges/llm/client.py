"""The LLM client: caching, deduplication, and a pool of workers."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, cast

from pydantic import BaseModel, ValidationError
from tqdm import tqdm

from faithful_core.errors import JudgeUnavailableError
from faithful_core.hashing import hash_json
from judges.base import Failure, Usage
from judges.cache import VerdictCache
from judges.llm.endpoint import resolve_endpoint
from judges.llm.errors import InvalidReplyError, NonRetryableError, RetryableError
from judges.llm.event_loop import run_coroutine
from judges.llm.request import AnyRequest, Request
from judges.llm.sender import RetryingSender
from judges.llm.served_model import ServedModel, fetch_served_model
from judges.settings import JudgeSettings

logger = logging.getLogger(__name__)

_ResultsByKey = dict[str, BaseModel | Failure]

_MAX_CONSECUTIVE_FAILURES = 50
_MAX_TEST_REQUESTS = 3
_WORKERS_PER_SLOT = 2  # a worker that waits to retry must not leave its slot unused
# A cache write costs more CPU time than a call, so writes are batched. At this interval, a kill
# loses fewer unwritten replies than calls in flight.
_FLUSH_INTERVAL_SECONDS_PER_SLOT = 0.001


class _BatchAbortedError(Exception):
    """The server fails every request, so the rest of the batch is not sent."""


class LlmClient:
    """Sends requests to one LLM, and returns a typed reply or a `Failure` for each.

    Args:
        settings: The server, limits and cache directory.
        model: A litellm model id. The default is `settings.judge`.
        is_vision: Whether `model` is the vision judge, which may have a separate server.
    """

    def __init__(
        self, settings: JudgeSettings, model: str | None = None, *, is_vision: bool = False
    ) -> None:
        self.model = model or settings.judge
        self.usage = Usage()
        self._settings = settings
        self._endpoint = resolve_endpoint(settings, self.model, is_vision=is_vision)
        self._cache = VerdictCache(settings.cache_dir)
        self._has_waited_for_server = False

    def describe(self) -> dict[str, Any]:
        """Return the server and the arguments that affect replies, with secrets redacted."""
        return self._endpoint.describe()

    def check(self, request: AnyRequest) -> None:
        """Send `request`, bypassing the cache, and raise `JudgeUnavailableError` if it fails."""
        self._cache.check_usable()
        fetch_served_model(self._endpoint)
        if cause := run_coroutine(self._sender.run_batch(self._send_test_request(request))):
            raise JudgeUnavailableError(
                f"The judge {self.model} failed a test request. Check FAITHFUL_JUDGE and "
                f"FAITHFUL_API_BASE. Cause: {cause}"
            )

    def ask_all[Reply: BaseModel](
        self, requests: Sequence[Request[Reply]]
    ) -> list[Reply | Failure]:
        """Return a reply or a `Failure` for each of `requests`, in order.

        Identical requests are sent once, and cached ones are not sent. Failures are not cached.

        Raises:
            JudgeUnavailableError: No request can succeed, as with an invalid API key.
        """
        if not requests:
            return []
        served_model = None if self._settings.dry_run else fetch_served_model(self._endpoint)
        judge_hash = self._hash_judge(served_model)
        keys = [hash_json(judge_hash, request.get_cache_key_fields()) for request in requests]
        requests_by_key: dict[str, AnyRequest] = dict(zip(keys, requests, strict=True))
        results = self._read_cached_replies(requests_by_key)
        missing = {key: request for key, request in requests_by_key.items() if key not in results}
        if missing and self._settings.dry_run:
            results |= self._estimate_usage(missing)
        elif missing:
            sender = self._sender  # its imports must not block the event loop
            if served_model is None and not self._has_waited_for_server:
                # A server that is starting may have another model than the last one seen.
                self._has_waited_for_server = True
                test_request = self._send_test_request(next(iter(missing.values())))
                run_coroutine(sender.run_batch(test_request))
                return self.ask_all(requests)
            sender.has_access |= bool(results)
            sender.transport.is_ollama |= bool(served_model and served_model.is_ollama)
            is_hidden = not self._settings.progress
            with tqdm(total=len(missing), desc=self.model, unit="call", disable=is_hidden) as bar:
                batch = self._send_and_cache(missing, bar.update)
                results |= run_coroutine(sender.run_batch(batch))
        self.usage.cached += len(requests_by_key) - len(missing)
        return cast("list[Reply | Failure]", [results[key] for key in keys])

    @cached_property
    def _sender(self) -> RetryingSender:
        from judges.llm.transport import Transport

        transport = Transport(self._endpoint, self._settings.timeout, self.usage)
        return RetryingSender(self.model, transport, self._settings)

    def _hash_judge(self, served_model: ServedModel | None) -> str:
        """Hash the endpoint and the model that it serves. If that is unknown, the last one seen."""
        endpoint_hash = hash_json(self.model, self._endpoint.get_cache_key_fields())
        identity_key = hash_json("served model", endpoint_hash)
        identity = self._cache.get_many([identity_key]).get(identity_key, {})
        if served_model and served_model.identity != identity:
            identity = served_model.identity
            self._cache.put_many({identity_key: identity})
        elif identity and not (served_model or self._settings.dry_run):
            logger.warning("%s is unreachable. Assuming that its model is unchanged.", self.model)
        return hash_json(endpoint_hash, identity) if identity else endpoint_hash

    def _read_cached_replies(self, requests: Mapping[str, AnyRequest]) -> _ResultsByKey:
        replies: _ResultsByKey = {}
        for key, value in self._cache.get_many(requests).items():
            request = requests[key]
            with suppress(ValidationError, InvalidReplyError):  # an invalid entry is a cache miss
                reply = request.reply_type.model_validate(value)
                if request.check_reply:
                    request.check_reply(reply)
                replies[key] = reply
        return replies

    def _estimate_usage(self, requests: Mapping[str, AnyRequest]) -> _ResultsByKey:
        """Add the estimated usage of `requests` to `usage`, and return a `Failure` for each."""
        from judges.llm.transport import estimate_usage

        for request in requests.values():
            estimate_usage(self._endpoint, request, self.usage)
        return dict.fromkeys(requests, Failure("not sent in a dry run"))

    async def _send_test_request(self, request: AnyRequest) -> str | None:
        """Return the cause if `request` fails, or None if it gets a valid reply."""
        for _ in range(_MAX_TEST_REQUESTS):
            try:
                await self._sender.request_reply(request)
            except InvalidReplyError as error:
                cause = f"its reply does not match the schema: {error}"
            except (RetryableError, NonRetryableError) as error:
                return str(error)
            else:
                return None
        return cause

    async def _send_and_cache(
        self, requests: Mapping[str, AnyRequest], on_result: Callable[[], object]
    ) -> _ResultsByKey:
        """Send `requests` from a pool of workers, and cache the replies as they arrive."""
        results: _ResultsByKey = {}
        unwritten_replies: dict[str, Any] = {}
        has_new_replies = asyncio.Event()
        consecutive_errors: list[RetryableError] = []

        async def flush_replies() -> None:
            if batch := unwritten_replies.copy():
                await asyncio.to_thread(self._cache.put_many, batch)
                for key in batch:
                    del unwritten_replies[key]

        async def flush_periodically() -> None:
            while await has_new_replies.wait():
                has_new_replies.clear()
                await flush_replies()
                await asyncio.sleep(_FLUSH_INTERVAL_SECONDS_PER_SLOT * self._sender.limiter.limit)

        async def run_worker(queue: Iterator[tuple[str, AnyRequest]]) -> None:
            for key, request in queue:
                results[key] = result = await self._try_request(request, consecutive_errors)
                on_result()
                if not isinstance(result, Failure):
                    unwritten_replies[key] = result.model_dump(mode="json", by_alias=True)
                    has_new_replies.set()

        queue = iter(requests.items())
        worker_count = min(len(requests), _WORKERS_PER_SLOT * self._settings.concurrency)
        try:
            async with asyncio.TaskGroup() as tasks:
                flush_task = tasks.create_task(flush_periodically())
                await asyncio.wait(
                    [tasks.create_task(run_worker(queue)) for _ in range(worker_count)]
                )
                flush_task.cancel()
        except ExceptionGroup as errors:
            if not isinstance(error := errors.exceptions[0], _BatchAbortedError):
                raise error from None
            failure = Failure(f"not sent, as the judge stopped responding: {error}")
            results |= {key: failure for key in requests if key not in results}
        finally:
            await flush_replies()
        return results

    async def _try_request(
        self, request: AnyRequest, consecutive_errors: list[RetryableError]
    ) -> BaseModel | Failure:
        """Return the reply to `request`, or a `Failure`.

        `consecutive_errors` collects the requests that exhausted their attempts since the last
        reply. At `_MAX_CONSECUTIVE_FAILURES` entries, or after a long outage, the batch is aborted.
        """
        try:
            reply = await self._sender.request_reply(request)
        except InvalidReplyError as error:
            return Failure(f"invalid reply: {error}")
        except NonRetryableError as error:
            return Failure(str(error))
        except RetryableError as error:
            consecutive_errors.append(error)
            is_long_outage = self._sender.has_exceeded_outage(error.retry_after)
            if is_long_outage or len(consecutive_errors) >= _MAX_CONSECUTIVE_FAILURES:
                raise _BatchAbortedError(str(error)) from None
            return Failure(str(error))
        consecutive_errors.clear()
        return reply

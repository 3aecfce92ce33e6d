"""Limits on concurrency and on the request rate that adapt to a server's capacity."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from judges.llm.errors import RateLimitError, RequestTimeoutError

_CONCURRENCY_GROWTH_PER_SUCCESS = 0.2
_SPACING_FACTOR = 0.7  # below 1, so that delayed calls can catch up
_ASSUMED_LATENCY_SECONDS = 0.2  # until a call succeeds
_USER_RATE_MARGIN = 0.99  # calls arrive at the server less evenly than they start

_CALLS_PER_WINDOW = 32
_TOLERATED_REJECTION_FRACTION = 0.25
_MAX_BACKGROUND_REJECTION_FRACTION = 0.7
_MAX_CONSECUTIVE_DECREASES = 3
_RATE_DECREASE_FACTOR = 0.9
_RATE_GROWTH_PER_CALL = 1.01

_OUTAGE_REJECTION_COUNT = 12
_OUTAGE_REJECTION_FRACTION = 0.85
_OUTAGE_PROBE_FRACTION = 1 / 4
_MIN_PROBE_SECONDS = 0.1
_MAX_PROBE_SECONDS = 5


class AdaptiveRate:
    """Estimates the request rate that a server accepts, from the calls that it rejects.

    After each window of calls with too many rejections, the rate falls to just below the accepted
    rate. Rejections that continue at that rate do not depend on the load: they are measured as the
    background, and tolerated from then on. A run of rejections is an outage, such as an exhausted
    per-minute quota, during which only occasional probes are sent.

    Attributes:
        rate: The current limit, in calls per second.
    """

    def __init__(self) -> None:
        self.rate = math.inf
        self._background_fraction = 0.0
        self._decrease_count = 0
        self._rate_before_decreases = math.inf
        self._last_window_rate: float | None = None
        self.restart(0)

    def restart(self, now: float) -> None:
        """Discard the current measurements, so that idle time before `now` does not count."""
        self._start_window(now)
        self._consecutive_rejections = self._starts_since_success = 0
        self._outage_start: float | None = None
        self._rate_before_outage = math.inf
        self._cycle_start, self._cycle_successes = now, 0

    def get_outage_seconds(self, now: float) -> float:
        """Return for how long the server has rejected every call, or 0."""
        return 0 if self._outage_start is None else now - self._outage_start

    def get_interval(self, now: float) -> float:
        """Return the minimum time between two calls, in seconds."""
        if self._outage_start is None:
            return 1 / self.rate
        probe_seconds = self.get_outage_seconds(now) * _OUTAGE_PROBE_FRACTION
        return min(max(probe_seconds, _MIN_PROBE_SECONDS), _MAX_PROBE_SECONDS)

    def record_start(self, now: float) -> None:
        """Count a call. It counts as accepted until it is rejected, as rejections return sooner."""
        if self._outage_start is not None:
            return
        if self._call_count >= _CALLS_PER_WINDOW:
            self._adjust_rate(now)
            self._start_window(now)
        self._call_count += 1
        self._starts_since_success += 1
        if not self._decrease_count:
            self.rate *= _RATE_GROWTH_PER_CALL

    def record_rejection(self, start_time: float, now: float) -> None:
        """Count a rate limit error, toward the window in which its call started."""
        self._rejection_count += start_time > self._window_start
        self._consecutive_rejections += 1
        # Rejections return before replies, so a run of them counts only if few calls are pending.
        min_count = max(
            _OUTAGE_REJECTION_COUNT, _OUTAGE_REJECTION_FRACTION * self._starts_since_success
        )
        if self._outage_start is None and self._consecutive_rejections >= min_count:
            self._outage_start = now
            measured_rate = max(self._measure_rate(now), self._last_window_rate or 0)
            self._rate_before_outage = min(self.rate, measured_rate)

    def record_success(self, now: float) -> None:
        """Count a reply. It ends an outage."""
        self._consecutive_rejections = self._starts_since_success = 0
        self._cycle_successes += 1
        if self._outage_start is not None:
            # A quota allows only the average rate. A restarted server allows the earlier one.
            average_rate = self._cycle_successes / max(now - self._cycle_start, _MIN_PROBE_SECONDS)
            self.rate = math.sqrt(average_rate * self._rate_before_outage)
            self._decrease_count = 0
            self.restart(now)

    def _start_window(self, now: float) -> None:
        self._window_start, self._call_count, self._rejection_count = now, 0, 0

    def _measure_rate(self, now: float) -> float:
        return max(self._call_count, 1) / max(now - self._window_start, 1e-3)

    def _adjust_rate(self, now: float) -> None:
        rejected_fraction = min(self._rejection_count, self._call_count - 1) / self._call_count
        self._last_window_rate = sent_rate = self._measure_rate(now)
        excess_fraction = rejected_fraction - self._background_fraction
        if excess_fraction <= _TOLERATED_REJECTION_FRACTION:
            if self._decrease_count:
                self._background_fraction = min(
                    rejected_fraction, _MAX_BACKGROUND_REJECTION_FRACTION
                )
            self._decrease_count = 0
        elif self._decrease_count == _MAX_CONSECUTIVE_DECREASES:
            self._background_fraction = min(rejected_fraction, _MAX_BACKGROUND_REJECTION_FRACTION)
            self.rate, self._decrease_count = self._rate_before_decreases, 0
        else:
            if not self._decrease_count:
                self._rate_before_decreases = sent_rate
            self._decrease_count += 1
            accepted_fraction = (1 - rejected_fraction) / (1 - self._background_fraction)
            self.rate = _RATE_DECREASE_FACTOR * sent_rate * accepted_fraction


class AdaptiveLimiter:
    """Admits calls in order, under a concurrency limit and a rate limit.

    Rate limit errors lower the rate, and timeouts halve the concurrency. Successes raise both.

    The first call is sent alone, so that an invalid API key is sent once. Later calls are spaced
    evenly, because a burst of requests returns as a burst, and each call then holds its slot while
    the event loop reads all the other responses.

    Attributes:
        success_count: The number of calls that raised no error.
    """

    def __init__(self, max_concurrency: int, requests_per_minute: float | None = None) -> None:
        self.success_count = 0
        self._max_concurrency = max_concurrency
        self._min_interval = 60 / (_USER_RATE_MARGIN * (requests_per_minute or math.inf))
        self._rate = AdaptiveRate()
        self._limit = float(max_concurrency)
        self._has_first_result = False
        self._in_flight = 0
        self._last_decrease_time = -math.inf
        self._latest_successful_start_time = -math.inf
        self._last_start_time = -math.inf
        self._min_latency: float | None = None
        self._queue = asyncio.Lock()
        self._call_finished = asyncio.Event()

    @property
    def limit(self) -> int:
        """The current maximum number of calls in flight."""
        return int(self._limit) if self._has_first_result else 1

    def get_outage_seconds(self) -> float:
        """Return for how long the server has rejected every call. 0 if a reply may still come."""
        return 0 if self._in_flight else self._rate.get_outage_seconds(_get_time())

    def start_batch(self) -> None:
        """Restart the rate measurement after a pause in which there was nothing to send."""
        self._rate.restart(_get_time())

    @asynccontextmanager
    async def acquire(self) -> AsyncIterator[None]:
        """Wait until a call may start, then adjust the limits by the result of the block."""
        async with self._queue:
            await self._wait_for_turn()
            self._in_flight += 1
        start_time = _get_time()
        self._rate.record_start(start_time)
        try:
            yield
        except RateLimitError:
            self._rate.record_rejection(start_time, _get_time())
            raise
        except RequestTimeoutError:
            # If a later call has succeeded, this one was lost rather than queued. The limit halves
            # once for all the calls that were sent under it.
            if start_time > max(self._latest_successful_start_time, self._last_decrease_time):
                self._last_decrease_time = _get_time()
                self._limit = max(1, self._limit / 2)
            raise
        else:
            self._record_success(start_time)
        finally:
            self._has_first_result = True
            self._in_flight -= 1
            self._call_finished.set()

    async def _wait_for_turn(self) -> None:
        while self._in_flight >= self.limit:
            self._call_finished.clear()
            await self._call_finished.wait()
        while True:
            now = _get_time()
            spacing = _SPACING_FACTOR * (self._min_latency or _ASSUMED_LATENCY_SECONDS) / self.limit
            interval = max(spacing, self._min_interval, self._rate.get_interval(now))
            start_time = self._last_start_time + interval
            if start_time <= now + 1e-3:
                break
            self._call_finished.clear()  # a reply may end an outage, which shortens the interval
            with suppress(TimeoutError):
                async with asyncio.timeout_at(start_time):
                    await self._call_finished.wait()
        # Under the spacing alone, calls make up for a late timer. A rate limit allows no burst.
        self._last_start_time = max(start_time, now - (4 * spacing if interval == spacing else 0))

    def _record_success(self, start_time: float) -> None:
        now = _get_time()
        self.success_count += 1
        self._rate.record_success(now)
        self._min_latency = min(now - start_time, self._min_latency or math.inf)
        self._latest_successful_start_time = max(start_time, self._latest_successful_start_time)
        self._limit = min(self._max_concurrency, self._limit + _CONCURRENCY_GROWTH_PER_SUCCESS)


def _get_time() -> float:
    return asyncio.get_running_loop().time()

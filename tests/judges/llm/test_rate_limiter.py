"""The limiter and the retries, against simulated servers on a virtual clock."""

import asyncio
import random
import selectors
from contextlib import suppress

import pytest

from judges.llm.errors import RateLimitError, RequestTimeoutError
from judges.llm.rate_limiter import AdaptiveLimiter
from judges.llm.sender import RetryingSender
from judges.settings import JudgeSettings
from tests.judges.llm.echo_requests import make_echo_requests

LATENCY_SECONDS = 0.5


class VirtualClockLoop(asyncio.SelectorEventLoop):
    """An event loop that advances its clock instead of sleeping."""

    def __init__(self):
        self.now = 0.0
        selector = selectors.DefaultSelector()
        selector.select = self._advance_clock
        super().__init__(selector)

    def time(self):
        return self.now

    def _advance_clock(self, timeout):
        self.now += timeout
        return []


class SimulatedServer:
    """A transport that gives a 429 whenever `is_limited(self, now)` is true."""

    def __init__(self, is_limited):
        self.is_limited = is_limited
        self.accepted_times = []
        self.call_count = 0

    def count_accepted_since(self, start_time):
        return sum(time > start_time for time in self.accepted_times)

    async def send_request(self, request, follow_up, use_schema):
        now = asyncio.get_running_loop().time()
        self.call_count += 1
        if self.is_limited(self, now):
            await asyncio.sleep(0.02)
            raise RateLimitError("429")
        self.accepted_times.append(now)
        await asyncio.sleep(LATENCY_SECONDS)
        return '{"number": 0}'


def simulate_batch(is_limited, request_count, **settings):
    """Return the seconds and the calls that the requests take. Raise if one fails."""
    server = SimulatedServer(is_limited)
    sender = RetryingSender("judge", server, JudgeSettings(**settings))
    sender._random.seed(0)
    queue = iter(make_echo_requests(request_count))

    async def run_worker():
        for request in queue:
            await sender.request_reply(request)

    async def run_workers():
        await asyncio.gather(*(run_worker() for _ in range(128)))
        return asyncio.get_running_loop().time()

    seconds = asyncio.run(run_workers(), loop_factory=VirtualClockLoop)
    assert len(server.accepted_times) == request_count
    return seconds, server.call_count


@pytest.mark.parametrize(
    ("is_limited", "min_seconds"),
    [
        (lambda server, now: server.count_accepted_since(now - 60) >= 100, 300),
        (lambda server, now: server.count_accepted_since(now // 60 * 60 - 1e-9) >= 100, 300),
        (lambda server, now: len(server.accepted_times) >= 100 + now * 100 / 60, 300),
        (lambda server, now: server.count_accepted_since(now - LATENCY_SECONDS) >= 3, 100),
    ],
    ids=["sliding window", "fixed window", "token bucket", "three slots"],
)
def test_rate_adapts_to_quota_without_retry_after(is_limited, min_seconds):
    seconds, call_count = simulate_batch(is_limited, 600)
    assert seconds < 1.35 * min_seconds
    assert call_count < 1.5 * 600


@pytest.mark.parametrize(
    ("rejected_fraction", "min_throughput"), [(0.05, 0.9), (0.2, 0.9), (0.3, 0.8), (0.5, 0.6)]
)
def test_random_rate_limit_errors_keep_throughput(rejected_fraction, min_throughput):
    """The last 1% is left out: its time is the backoff of a few requests that fail repeatedly."""
    rng, accepted_times = random.Random(0), []

    def reject_at_random(_, now):
        if is_accepted := rng.random() >= rejected_fraction:
            accepted_times.append(now)
        return not is_accepted

    simulate_batch(reject_at_random, 4000)
    min_seconds = 3960 * LATENCY_SECONDS / 64
    assert min_seconds / accepted_times[3959] > min_throughput


def test_rate_recovers_after_outage():
    seconds, _ = simulate_batch(lambda _, now: 2 < now < 32, 4000)
    assert seconds < 30 + 2 * 4000 * LATENCY_SECONDS / 64


def test_requests_per_minute_prevents_rate_limit_errors():
    seconds, call_count = simulate_batch(
        lambda server, now: server.count_accepted_since(now - 60) >= 100,
        300,
        requests_per_minute=100,
    )
    assert call_count == 300
    assert seconds == pytest.approx(180, rel=0.03)


async def simulate_call(limiter, error_type=None, overlapping_call=None):
    with suppress(RequestTimeoutError):
        async with limiter.acquire():
            await asyncio.sleep(1)
            if overlapping_call:
                await overlapping_call
            if error_type:
                raise error_type("scripted")


@pytest.mark.parametrize(
    ("later", "limit"),
    [
        (RequestTimeoutError, 8),  # both were sent at the old limit, so it halves once
        (None, 16),  # a later call succeeded, so this one was not queued
    ],
)
def test_timeouts_halve_concurrency_once_per_overload(later, limit):
    async def run_overlapping_calls():
        await simulate_call(limiter)
        await simulate_call(limiter, RequestTimeoutError, simulate_call(limiter, later))

    limiter = AdaptiveLimiter(16)
    asyncio.run(run_overlapping_calls(), loop_factory=VirtualClockLoop)
    assert limiter.limit == limit

"""The errors of an LLM call, classified by whether to retry, slow down, skip the row or stop."""

import re
import time
from email.utils import parsedate_to_datetime

from faithful_core.errors import JudgeUnavailableError

_MAX_CAUSE_CHARACTERS = 400
# These have status 400 or 429, but retrying does not help.
_OUT_OF_CREDIT = re.compile(
    "insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_exceeded"  # OpenAI
    "|credit balance is too low|API usage limits|spend_limit_reached"  # Anthropic
    "|credits are depleted|PerDayPerProject|, limit: 0,"  # Gemini
)
# OpenAI sends this for an exhausted quota. Gemini sends it for a rate limit, with a retry delay.
_CHECK_BILLING = "check your plan and billing"
_DELAY_IN_BODY = re.compile(r'(?:retry in |"retryDelay": ?")(\d+(?:\.\d+)?)s')
_INVALID_GEMINI_KEY = "API_KEY_INVALID"  # a 400
_EXCEEDS_TOKEN_RATE_LIMIT = "Request too large for"  # OpenAI's 429 for one request
_KEY_ADVICE = "Check the provider's key variable, such as OPENAI_API_KEY."
_PROBLEM_BY_STATUS = {
    403: f"refused the API key (403). {_KEY_ADVICE}",
    404: "was not found (404). Check FAITHFUL_JUDGE and FAITHFUL_API_BASE.",
}


class EndpointError(Exception):
    """An unclassified failure to get a completion.

    Attributes:
        status: The HTTP error status, or None if there was none.
        retry_after: The `Retry-After` header, or an empty string.
    """

    def __init__(self, cause: str, status: int | None = None, retry_after: str = "") -> None:
        super().__init__(cause)
        self.status = status
        self.retry_after = retry_after


class InvalidReplyError(Exception):
    """The model replied, but not with JSON that matches the schema."""


class TruncatedReplyError(InvalidReplyError):
    """The reply reached the token cap."""


class NonRetryableError(Exception):
    """The server rejects this request, and would reject a retry."""

    def __init__(self, cause: str) -> None:
        super().__init__(_truncate_cause(cause))


class AccessError(NonRetryableError):
    """A 403 or 404. It may concern one request, as with moderation, or every request.

    Attributes:
        fatal_message: The message to stop with if it concerns every request.
    """

    def __init__(self, judge: str, status: int, cause: str) -> None:
        super().__init__(f"HTTP {status}: {cause}")
        problem = _PROBLEM_BY_STATUS[status]
        self.fatal_message = f"The judge {judge} {problem} Cause: {_truncate_cause(cause)}"


class RetryableError(Exception):
    """The call failed, and may succeed if it is retried after `retry_after` seconds."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(_truncate_cause(cause))
        self.retry_after = retry_after


class RateLimitError(RetryableError):
    """The server is rate limited or overloaded. A lower request rate may help."""


class RequestTimeoutError(RetryableError):
    """No reply came within the timeout: the request was lost, or is still in the server's queue."""


def classify_endpoint_error(
    judge: str, status: int | None, cause: str, retry_after: str
) -> Exception:
    """Return the exception to raise for a failed call to `judge`. `cause` must be redacted."""
    delay_match = _DELAY_IN_BODY.search(cause)
    delay = _parse_retry_after(retry_after) or (float(delay_match[1]) if delay_match else 0)
    has_retry_hint = delay > 0 or "retry" in cause.lower()
    if problem := _describe_fatal_error(status, cause, has_retry_hint=has_retry_hint):
        return JudgeUnavailableError(f"The judge {judge} {problem} Cause: {_truncate_cause(cause)}")
    if status in (403, 404):
        return AccessError(judge, status, cause)
    if status == 429 and _EXCEEDS_TOKEN_RATE_LIMIT in cause:
        return NonRetryableError(cause)
    # litellm turns Anthropic's 529 and Gemini's 503 into a 500.
    if status in (408, 429, 503, 529) or (status == 500 and "overloaded" in cause.lower()):
        return RateLimitError(cause, delay)
    if status is not None and 400 <= status < 500 and status != 409:
        return NonRetryableError(cause)
    return RetryableError(cause, delay)


def _describe_fatal_error(status: int | None, cause: str, *, has_retry_hint: bool) -> str | None:
    """Describe an error that every request would get, or return None for any other."""
    is_exhausted = _OUT_OF_CREDIT.search(cause) or (_CHECK_BILLING in cause and not has_retry_hint)
    if status == 402 or (status in (400, 403, 429) and is_exhausted):
        return "is out of credit or quota. Its verdicts so far are cached."
    if status == 401 or (status == 400 and _INVALID_GEMINI_KEY in cause):
        return f"refused the API key ({status}). {_KEY_ADVICE}"
    return None


def _truncate_cause(cause: str) -> str:
    return " ".join(cause.split())[:_MAX_CAUSE_CHARACTERS]


def _parse_retry_after(retry_after: str) -> float:
    """Convert a `Retry-After` header (seconds or an HTTP date) to seconds, or 0 if invalid."""
    try:
        return max(0, float(retry_after))
    except ValueError:
        pass
    try:
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    except ValueError:
        return 0

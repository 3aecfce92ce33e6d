"""Send one request through litellm, with the strictest options that the server supports."""

import asyncio
import copy
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import openai

from faithful_core.errors import JudgeUnavailableError
from faithful_core.redaction import make_redactor
from judges.base import Usage
from judges.llm.endpoint import OLLAMA_PROVIDERS, Endpoint
from judges.llm.errors import (
    EndpointError,
    InvalidReplyError,
    NonRetryableError,
    RequestTimeoutError,
    TruncatedReplyError,
    classify_endpoint_error,
)
from judges.llm.litellm_import import litellm
from judges.llm.request import AnyRequest, Message
from judges.llm.token_limits import (
    REASONING_TOKENS,
    compute_ollama_context_length,
    compute_reply_token_cap,
    is_prompt_truncated,
)

_FALLBACK_FORMAT = {"json_schema": "json_object", "json_object": "text"}
_PARAMETER_NAME = re.compile(
    "temperature|max_(?:completion_|output_)?tokens|(?:in|for) the completion"
    "|response_format|json_schema|json_object|structured output|grammar"
    "|output_format|output_config.format|response_schema|json mode"  # Anthropic, Gemini
)
_BAD_PARAMETER_STATUSES = (400, 422, 500, 501)
_ASSUMED_REPLY_TOKENS = 50
_TRACEBACK = "Traceback (most recent call last)"
# litellm gives these the wrong status: a missing key is a 500, and a malformed response a 422.
_MISSING_KEY = re.compile(r"Missing \w+ API key", re.I)
_MALFORMED_RESPONSE = "Error converting to valid response"


@dataclass(frozen=True)
class RequestOptions:
    """The request parameters that a server may not support."""

    reply_format: str
    sets_temperature: bool = True
    sets_token_cap: bool = True

    def drop_rejected_option(self, error: EndpointError) -> Self | None:
        """Return these options without the first one that `error` names, or None if none is."""
        if error.status not in _BAD_PARAMETER_STATUSES:
            return None
        for name in _PARAMETER_NAME.findall(str(error).lower()):
            if name == "temperature":
                if self.sets_temperature:
                    return replace(self, sets_temperature=False)
            elif name.endswith(("tokens", "completion")):  # vLLM adds the cap to the prompt
                if self.sets_token_cap:
                    return replace(self, sets_token_cap=False)
            elif self.reply_format in _FALLBACK_FORMAT:
                return replace(self, reply_format=_FALLBACK_FORMAT[self.reply_format])
        return None

    def build_body(self, request: AnyRequest, follow_up: list[Message]) -> dict[str, Any]:
        """Build the request body in OpenAI's chat format."""
        # Some servers accept a schema and ignore it, so a follow-up always has it in the prompt.
        include_schema = self.reply_format != "json_schema" or bool(follow_up)
        body: dict[str, Any] = {"messages": request.build_messages(include_schema=include_schema)}
        body["messages"] += follow_up
        if self.reply_format != "text":
            body["response_format"] = {"type": self.reply_format}
        if self.reply_format == "json_schema":
            body["response_format"]["json_schema"] = request.get_strict_schema()
        if self.sets_temperature:
            body["temperature"] = 0
        return body


class Transport:
    """Sends requests to one model, and stops sending the parameters that its server rejects.

    Attributes:
        is_ollama: Whether the server is Ollama, which truncates long prompts with no error.
    """

    def __init__(self, endpoint: Endpoint, timeout: float, usage: Usage) -> None:
        self.is_ollama = endpoint.provider in OLLAMA_PROVIDERS
        self._endpoint = endpoint
        self._timeout = timeout
        self._usage = usage
        self._arguments = arguments = endpoint.build_litellm_arguments()
        has_key = "api_key" in arguments or os.environ.get("OPENAI_API_KEY")
        if endpoint.provider == "openai" and not has_key:
            raise JudgeUnavailableError(
                f"The judge {endpoint.model} needs a key. Set OPENAI_API_KEY."
            )
        self._redact_error = make_redactor(arguments)
        self._redact_reply = make_redactor(arguments, keep_placeholders=True)
        supported = litellm.get_supported_openai_params(endpoint.name, endpoint.provider)
        allowed = arguments.get("allowed_openai_params", ())
        has_schema = supported is None or "response_format" in (*supported, *allowed)
        has_user_cap = arguments.keys() & {"max_tokens", "max_completion_tokens"}
        self._options = RequestOptions(
            "json_schema" if has_schema else "text", sets_token_cap=not has_user_cap
        )
        model_info = litellm.model_cost.get(endpoint.model) or litellm.model_cost.get(
            endpoint.name, {}
        )
        self._is_reasoning_model = bool(model_info.get("supports_reasoning"))
        self._max_output_tokens: int | None = model_info.get("max_output_tokens")
        self._ollama_context_length = 0

    async def send_request(
        self, request: AnyRequest, follow_up: list[Message], *, use_schema: bool = True
    ) -> str:
        """Send `request` and `follow_up` once, and return the text of the reply.

        Without `use_schema`, the schema is only in the prompt, and the token cap is higher.

        Raises:
            RetryableError, NonRetryableError, InvalidReplyError, JudgeUnavailableError
        """
        shared_options = self._options
        options = shared_options if use_schema else replace(shared_options, reply_format="text")
        while True:
            build_body = partial(self._build_body, options, request, follow_up, use_schema)
            body = await asyncio.to_thread(build_body) if request.image else build_body()
            try:
                response = await self._post_body(body, self._timeout)
                break
            except EndpointError as error:
                if not (fallback_options := options.drop_rejected_option(error)):
                    raise self._classify_error(error) from None
                options = fallback_options
        # Keep a fallback only after it succeeds: an error may quote "temperature" from the row.
        if use_schema and self._options is shared_options:
            self._options = options
        token_count = getattr(getattr(response, "usage", None), "prompt_tokens", 0)
        if is_prompt_truncated(body["messages"], token_count, is_ollama=self.is_ollama):
            raise NonRetryableError(
                f"the server truncated the prompt to {token_count:,} tokens. Raise its context "
                "length (for Ollama, OLLAMA_CONTEXT_LENGTH)"
            )
        return self._extract_reply_text(response)

    async def send_ping(self, timeout: float) -> None:
        """Send a request with no row in it, and raise as `send_request` does if it fails."""
        messages = [
            {"role": "system", "content": "Reply with OK."},
            {"role": "user", "content": "{}"},
        ]
        try:
            await self._post_body({"messages": messages, "max_tokens": 16}, timeout)
        except EndpointError as error:
            raise self._classify_error(error) from None

    def _build_body(
        self,
        options: RequestOptions,
        request: AnyRequest,
        follow_up: list[Message],
        use_schema: bool,
    ) -> dict[str, Any]:
        body = options.build_body(request, follow_up)
        if options.sets_token_cap:
            cap = compute_reply_token_cap(body["messages"])
            cap += REASONING_TOKENS if self._is_reasoning_model or not use_schema else 0
            body["max_tokens"] = min(cap, self._max_output_tokens or cap)
        if self._endpoint.provider in OLLAMA_PROVIDERS:
            # It never decreases, because Ollama reloads the model at each change.
            self._ollama_context_length = body["num_ctx"] = max(
                self._ollama_context_length, compute_ollama_context_length(body["messages"])
            )
        return body

    async def _post_body(self, body: dict[str, Any], timeout: float) -> Any:
        # litellm's retries multiply, and retry a 401. Some providers edit their arguments in place.
        defaults = {"timeout": timeout + 1, "drop_params": True, "num_retries": 0, "max_retries": 0}
        arguments = copy.deepcopy(defaults | body | self._arguments)
        self._usage.calls += 1
        try:
            async with asyncio.timeout(timeout):  # also limits a slowly streamed response
                response = await litellm.acompletion(**arguments)
        except TimeoutError:
            raise RequestTimeoutError(f"no reply in {timeout:g} s") from None
        except openai.OpenAIError as error:  # the base of all litellm's errors
            raise _convert_litellm_error(error) from None
        tokens = getattr(response, "usage", None)
        self._usage.add_tokens(
            getattr(tokens, "prompt_tokens", 0) or 0,
            getattr(tokens, "completion_tokens", 0) or 0,
            response._hidden_params.get("response_cost") or None,  # 0 for an unlisted model
        )
        return response

    def _classify_error(self, error: EndpointError) -> Exception:
        cause = self._redact_error(str(error))
        return classify_endpoint_error(self._endpoint.model, error.status, cause, error.retry_after)

    def _extract_reply_text(self, response: Any) -> str:
        if not response.choices:
            raise InvalidReplyError("it was empty")
        choice = response.choices[0]
        message = choice.message
        if getattr(message, "reasoning_content", None) or "<think>" in (message.content or "")[:20]:
            self._is_reasoning_model = True
        if choice.finish_reason == "content_filter":
            raise NonRetryableError("the provider's content filter withheld the reply")
        provider_fields = getattr(message, "provider_specific_fields", None) or {}
        if refusal := getattr(message, "refusal", None) or provider_fields.get("refusal"):
            raise NonRetryableError(f"the judge refused: {self._redact_error(refusal)}")
        if choice.finish_reason == "length":
            raise TruncatedReplyError("it was cut off at the token limit")
        text: str = self._redact_reply(message.content or "")
        return text


def estimate_usage(endpoint: Endpoint, request: AnyRequest, usage: Usage) -> None:
    """Add the tokens and cost of `request` and a short reply to `usage`, without sending it."""
    messages = request.build_messages(include_schema=True)  # providers bill the schema too
    token_count = litellm.token_counter(endpoint.name, messages=messages)
    cost = None
    # For an unlisted self-hosted model, litellm would ask the server.
    if litellm.model_cost.keys() & {endpoint.name, f"{endpoint.provider}/{endpoint.name}"}:
        with suppress(Exception):  # litellm raises a bare Exception for an unknown price
            cost = sum(
                litellm.cost_per_token(
                    endpoint.name,
                    prompt_tokens=token_count,
                    completion_tokens=_ASSUMED_REPLY_TOKENS,
                    custom_llm_provider=endpoint.provider,
                )
            )
    usage.calls += 1
    usage.add_tokens(token_count, _ASSUMED_REPLY_TOKENS, cost or None)


def _convert_litellm_error(error: Exception) -> EndpointError:
    cause = str(error).partition(_TRACEBACK)[0]
    status = getattr(error, "status_code", None)
    if isinstance(error, litellm.ContentPolicyViolationError):
        status = 400
    elif _MISSING_KEY.search(cause):
        status = 401
    elif _MALFORMED_RESPONSE in cause:
        status = None
    headers = getattr(error, "litellm_response_headers", None) or {}
    return EndpointError(
        cause + _format_openai_error_codes(error), status, headers.get("retry-after", "")
    )


def _format_openai_error_codes(error: BaseException | None) -> str:
    """Return the codes that separate an exhausted quota from a rate limit. litellm omits them."""
    while error is not None:
        if isinstance(body := getattr(error, "body", None), dict):
            return "".join(f" ({body[field]})" for field in ("type", "code") if body.get(field))
        error = error.__context__
    return ""

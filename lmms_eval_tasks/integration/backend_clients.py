"""Recover the finish reasons, reasoning and settings that lmms-eval's backends discard.

A stock backend reduces its client's reply to a string, which may as well be an error message. So
`ClientObserver` wraps the client's method. It records each reply and appends a unique marker to
its text, which identifies the reply however the backend reorders, retries or strips its results.
"""

import inspect
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from faithful_core.reasoning import THINK_DELIMITERS
from lmms_eval_tasks.integration.outputs import BackendOutput
from lmms_eval_tasks.responses import FinishReason, Response, parse_finish_reason

_TOKEN_LIMIT_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens")
_SAMPLING_SETTING_NAMES = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "reasoning_effort"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
)
_MAX_ERROR_LENGTH = 300


class ClientObserver:
    """Records the replies of a backend's client during one `generate_until` call."""

    def __init__(self) -> None:
        self._marker_prefix = f"<reply-{uuid.uuid4().hex}-"
        self._marker_pattern = re.compile(rf"{self._marker_prefix}(\w+)>")
        self._outputs: dict[str, BackendOutput] = {}
        self._last_error: str | None = None

    def wrap_client(self, backend: Any) -> AbstractContextManager[object]:
        """Wrap the client of `backend` inside the returned context, if it is of a known kind."""
        wrap_client = _find_client_adapter(backend)
        return wrap_client(backend, self) if wrap_client else nullcontext()

    def read_result(self, result: Any) -> BackendOutput:
        """Combine one result of `generate_until` with the reply that it was made from."""
        output = BackendOutput.from_result(result)
        text = output.response.text or ""
        if reply_ids := self._marker_pattern.findall(text):  # several after tool calls
            recorded = self._outputs[reply_ids[-1]]
            if recorded.response.text is not None:
                recorded = recorded.replace_response(text=self._marker_pattern.sub("", text))
            return replace(recorded, token_counts=recorded.token_counts | output.token_counts)
        if self._outputs or self._last_error:
            error = output.response.error or self._last_error or text
            return BackendOutput(Response(None, FinishReason.ERROR, error))
        return output

    def record_reply(
        self,
        text: str | None,
        finish_reason: object,
        settings: Any,
        *,
        reasoning: str | None = None,
        **token_counts: int | None,
    ) -> str:
        """Record a reply, and return the marked text that the backend must see.

        Args:
            text: The reply's content.
            finish_reason: The provider's name for why generation ended.
            settings: The request's parameters, as a mapping or as attributes of an object.
            reasoning: Reasoning that the reply holds apart from `text`.
            token_counts: Fields of `TokenCounts` that the backend itself does not report.
        """
        parsed_reason, error = parse_finish_reason(finish_reason), None
        if not text and reasoning and reasoning.strip():
            text, reasoning = THINK_DELIMITERS[0] + reasoning, None
        elif text is None and parsed_reason == FinishReason.LENGTH:
            text = ""  # hidden reasoning used all the tokens
        elif text is None:
            error = f"the reply has no content, and its finish reason is {finish_reason}"
        output = BackendOutput(
            Response(text, parsed_reason, error),
            {name: count for name, count in token_counts.items() if count is not None},
            _extract_settings(settings),
            len((reasoning or "").strip()),
        )
        return self._mark_output(output)

    def record_failure(self, error: Exception) -> str:
        """Record a failed request, and return the marked text that the backend must see."""
        response = Response(None, FinishReason.ERROR, _format_error(error))
        return self._mark_output(BackendOutput(response))

    def wrap_method(
        self, owner: Any, name: str, read_reply: Callable[[Any, dict[str, Any]], Any]
    ) -> AbstractContextManager[None]:
        """Make the method `name` of `owner` return `read_reply(reply, kwargs)` in the context."""
        method = getattr(owner, name)

        async def await_reply(reply: Any, kwargs: dict[str, Any]) -> Any:
            with self._record_last_error():
                return read_reply(await reply, kwargs)

        def call_method(*args: Any, **kwargs: Any) -> Any:
            with self._record_last_error():
                reply = method(*args, **kwargs)
                if inspect.isawaitable(reply):
                    return await_reply(reply, kwargs)
                return read_reply(reply, kwargs)

        return override_attribute(owner, name, call_method)

    def _mark_output(self, output: BackendOutput) -> str:
        reply_id = uuid.uuid4().hex
        self._outputs[reply_id] = output
        return f"{output.response.text or ''}{self._marker_prefix}{reply_id}>"

    @contextmanager
    def _record_last_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._last_error = _format_error(error)
            raise


@contextmanager
def override_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set the attribute `name` of `owner` to `value` inside the context."""
    with ExitStack() as stack:
        if name in vars(owner):
            stack.callback(setattr, owner, name, vars(owner)[name])
        else:
            stack.callback(delattr, owner, name)
        setattr(owner, name, value)
        yield


def is_backend_subclass(backend: Any, *module_names: str) -> bool:
    """Return whether `backend` derives from a class in one of these `lmms_eval.models` modules."""
    base_modules = {base.__module__ for base in type(backend).__mro__}
    return any(f"lmms_eval.models.{name}" in base_modules for name in module_names)


def supports_repeated_calls(backend: Any) -> bool:
    """Return whether `generate_until` may be called more than once in an evaluation.

    A model that is sharded over ranks waits for all of them in each call, and a backend with an
    MCP client deletes its working directory at the end of a call.
    """
    if getattr(backend, "mcp_client", None) is not None:
        return False
    is_remote = _find_client_adapter(backend) not in (None, _wrap_vllm_client, _wrap_sglang_client)
    return is_remote or getattr(backend, "world_size", 1) == 1


def _find_client_adapter(
    backend: Any,
) -> Callable[[Any, ClientObserver], AbstractContextManager[None]] | None:
    if hasattr(getattr(getattr(backend, "client", None), "chat", None), "completions"):
        return _wrap_openai_client
    adapters = {
        "simple.claude": _wrap_anthropic_client,
        "simple.gemini": _wrap_gemini_client,
        "simple.reka": _wrap_reka_client,
        "simple.vllm": _wrap_vllm_client,
        "chat.sglang": _wrap_sglang_client,
    }
    return next((adapters[name] for name in adapters if is_backend_subclass(backend, name)), None)


@contextmanager
def _wrap_openai_client(backend: Any, observer: ClientObserver) -> Iterator[None]:
    """Observe `openai`, `async_openai`, `litellm`, `gpt4v`, `srt_api` and their subclasses."""
    from openai import AsyncOpenAI, DefaultAsyncHttpxClient

    def read_reply(reply: Any, kwargs: dict[str, Any]) -> Any:
        choice = reply.choices[0]
        if choice.finish_reason == "tool_calls":  # the backend sends this message back
            return reply
        message, usage = choice.message, getattr(reply, "usage", None)
        text = message.content
        reasoning = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", "")
        if isinstance(text, list):  # Mistral's API returns typed parts
            reasoning = "".join(
                chunk["text"] for part in text for chunk in part.get("thinking", ())
            )
            text = "".join(part.get("text", "") for part in text)
        details = getattr(usage, "completion_tokens_details", None)
        message.content = observer.record_reply(
            text or getattr(message, "refusal", None) or text,
            choice.finish_reason,
            kwargs,
            reasoning=reasoning,
            output_tokens=getattr(usage, "completion_tokens", None),
            reasoning_tokens=getattr(details, "reasoning_tokens", None),
        )
        return reply

    client = backend.client
    if isinstance(client, AsyncOpenAI):
        # Each `generate_until` call closes its event loop, and the pooled connections with it.
        client = client.copy(http_client=DefaultAsyncHttpxClient())
    with (
        override_attribute(backend, "client", client),
        observer.wrap_method(client.chat.completions, "create", read_reply),
    ):
        yield


def _wrap_anthropic_client(backend: Any, observer: ClientObserver) -> AbstractContextManager[None]:
    """Observe `claude`, which creates its client inside `generate_until`."""
    from anthropic.resources import Messages

    create = Messages.create

    def create_message(resource: Any, **kwargs: Any) -> Any:
        usage = None
        try:
            reply = create(resource, **kwargs)
        except Exception as error:  # noqa: BLE001  (the backend catches all of them too)
            # The SDK has retried already. After its own last attempt, the backend would return the
            # previous row's response as well, and so shift the responses of all later rows.
            text = observer.record_failure(error)
        else:
            usage = reply.usage
            text = observer.record_reply(
                "".join(getattr(block, "text", "") for block in reply.content),
                reply.stop_reason,
                kwargs,
                reasoning="".join(getattr(block, "thinking", "") for block in reply.content),
            )
        return SimpleNamespace(content=[SimpleNamespace(text=text)], usage=usage)

    return override_attribute(Messages, "create", create_message)


def _wrap_gemini_client(backend: Any, observer: ClientObserver) -> AbstractContextManager[None]:
    def read_reply(reply: Any, kwargs: dict[str, Any]) -> Any:
        if reply.candidates:
            finish_reason = reply.candidates[0].finish_reason
        else:
            is_blocked = getattr(reply.prompt_feedback, "block_reason", None)
            finish_reason = FinishReason.CONTENT_FILTER if is_blocked else FinishReason.ERROR
        text = observer.record_reply(reply.text, finish_reason, kwargs["config"])
        return SimpleNamespace(text=text, usage_metadata=reply.usage_metadata)

    return observer.wrap_method(backend.client.models, "generate_content", read_reply)


def _wrap_reka_client(backend: Any, observer: ClientObserver) -> AbstractContextManager[None]:
    def read_reply(reply: Any, kwargs: dict[str, Any]) -> Any:
        choice = reply.responses[0]
        text = observer.record_reply(choice.message.content, choice.finish_reason, kwargs)
        marked_choice = SimpleNamespace(message=SimpleNamespace(content=text))
        return SimpleNamespace(responses=[marked_choice], usage=reply.usage)

    return observer.wrap_method(backend.reka.chat, "create", read_reply)


@contextmanager
def _wrap_vllm_client(backend: Any, observer: ClientObserver) -> Iterator[None]:
    """Observe `vllm` and `vllm_generate`, which call `LLM.chat` and `LLM.generate`."""
    engine = backend.client

    def record_replies(replies: Sequence[Any], sampling_params: Any) -> Sequence[Any]:
        for index, reply in enumerate(replies):
            completion = reply.outputs[0]
            completion.text = observer.record_reply(
                completion.text,
                completion.finish_reason,
                sampling_params[index] if isinstance(sampling_params, list) else sampling_params,
                output_tokens=len(completion.token_ids),
            )
        return replies

    # A proxy, because `LLM.chat` may itself call `LLM.generate`.
    proxy = SimpleNamespace(
        chat=lambda **kwargs: record_replies(engine.chat(**kwargs), kwargs["sampling_params"]),
        generate=lambda prompts, params: record_replies(engine.generate(prompts, params), params),
        get_metrics=lambda: engine.get_metrics(),
    )
    with override_attribute(backend, "client", proxy):
        yield


def _wrap_sglang_client(backend: Any, observer: ClientObserver) -> AbstractContextManager[None]:
    def read_replies(replies: list[dict[str, Any]], kwargs: dict[str, Any]) -> Any:
        for reply, settings in zip(replies, kwargs["sampling_params"], strict=True):
            finish_reason = reply["meta_info"]["finish_reason"]["type"]
            reply["text"] = observer.record_reply(reply["text"], finish_reason, settings)
        return replies

    return observer.wrap_method(backend.client, "generate", read_replies)


def _extract_settings(parameters: Any) -> dict[str, Any]:
    """Return the generation settings among a request's parameters, under lmms-eval's names."""

    def get_parameter(name: str) -> Any:
        if isinstance(parameters, Mapping):
            return parameters.get(name)
        return getattr(parameters, name, None)

    settings = {
        "max_new_tokens": next(filter(None, map(get_parameter, _TOKEN_LIMIT_NAMES)), None),
        **{name: get_parameter(name) for name in _SAMPLING_SETTING_NAMES},
    }
    return {name: value for name, value in settings.items() if value is not None}


def _format_error(error: Exception) -> str:
    message = " ".join(f"{type(error).__name__}: {error}".split())
    return (
        message
        if len(message) <= _MAX_ERROR_LENGTH
        else message[:_MAX_ERROR_LENGTH].rsplit(" ", 1)[0]
    )

"""Resolve a model's server and credentials, so that an API key goes only to its own server."""

import base64
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urlsplit

from faithful_core.errors import JudgeUnavailableError
from faithful_core.redaction import is_secret_name, redact_secrets, redact_url_secrets
from judges.settings import JudgeSettings

OLLAMA_PROVIDERS = ("ollama", "ollama_chat")
SELF_HOSTED_PROVIDERS = (
    *("openai", "custom_openai", "openai_like", "hosted_vllm", "llamafile", "lm_studio"),
    *OLLAMA_PROVIDERS,
)

_PLACEHOLDER_API_KEY = "none"  # the OpenAI client requires some key
_URL_ARGUMENTS = ("api_base", "base_url")
_SERVER_ARGUMENTS = (*_URL_ARGUMENTS, "api_version", "custom_llm_provider", "extra_body")
_CREDENTIAL_NAME = re.compile(
    r"((api|access)[-_]?key|secret|password|credentials|authorization"
    r"|(ad|access|auth|session)_token)$",
    re.I,
)
_URL_VARIABLE_SUFFIXES = ("_API_BASE", "_BASE_URL", "_RUNTIME_ENDPOINT")
# The variables that litellm reads, in its order, where they are not named after the provider.
_URL_VARIABLES_BY_PROVIDER = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "custom_openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "text-completion-openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "ollama": ("OLLAMA_API_BASE",),
    "ollama_chat": ("OLLAMA_API_BASE",),
    "bedrock": ("AWS_BEDROCK_RUNTIME_ENDPOINT",),
    "cohere_chat": ("COHERE_API_BASE",),
    "fireworks_ai": ("FIREWORKS_API_BASE",),
    "huggingface": ("HF_API_BASE", "HUGGINGFACE_API_BASE"),
    "vertex_ai": ("VERTEXAI_API_BASE",),
}
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "0.0.0.0", "::1")


@dataclass(frozen=True)
class Endpoint:
    """One model on one server. litellm is imported only if the provider is not evident.

    Attributes:
        model: The model id, as the user wrote it.
        api_base: The server that a `FAITHFUL_*` variable names for this model.
        arguments: The part of `FAITHFUL_JUDGE_ARGS` that applies to this model.
        api_key: A key to send instead of the one in the provider's variable.
    """

    model: str
    api_base: str | None = field(default=None, repr=False)
    arguments: Mapping[str, Any] = field(default_factory=dict, repr=False)
    api_key: str | None = field(default=None, repr=False)

    @property
    def provider(self) -> str:
        """litellm's name for the model's API."""
        return self._provider_and_name[0]

    @property
    def name(self) -> str:
        """The model id without its provider prefix."""
        return self._provider_and_name[1]

    @property
    def named_url(self) -> str | None:
        """The server that the user named for this model in particular."""
        urls = (self.arguments.get(name) for name in _URL_ARGUMENTS)
        return next(filter(None, urls), self.api_base)

    @property
    def url(self) -> str | None:
        """The server that gets the requests, or None for the provider's default."""
        variable = self.find_url_variable()
        return os.environ[variable] if variable else self.named_url

    def find_url_variable(self) -> str | None:
        """Return the provider's environment variable that selects the server, if one does."""
        if self.named_url or not any(name.endswith(_URL_VARIABLE_SUFFIXES) for name in os.environ):
            return None
        prefix = self.provider.upper()
        default_names = (f"{prefix}_API_BASE", f"{prefix}_BASE_URL")
        names = _URL_VARIABLES_BY_PROVIDER.get(self.provider, default_names)
        return next((name for name in names if os.environ.get(name)), None)

    def describe(self) -> dict[str, Any]:
        """Return the server and the arguments that affect replies, with secrets redacted."""
        return {
            "server": redact_secrets(self._get_server()),
            "arguments": redact_secrets(self.arguments),
        }

    def get_cache_key_fields(self) -> dict[str, Any]:
        """Return `describe()` with only credentials redacted. It may be hashed, never stored.

        Headers are included, because a gateway may select the model by a header.
        """
        return {
            "server": redact_url_secrets(self._get_server() or "") or None,
            "arguments": _redact_credentials(self.arguments),
        }

    def build_litellm_arguments(self) -> dict[str, Any]:
        """Return the arguments of `litellm.acompletion` that select the server and log in to it."""
        is_unprefixed = self.api_base and self.name == self.model
        arguments: dict[str, Any] = {
            "model": f"openai/{self.model}" if is_unprefixed else self.model
        }
        if self.provider == "openai" and self.url and not os.environ.get("OPENAI_API_KEY"):
            arguments["api_key"] = _PLACEHOLDER_API_KEY
        arguments |= {
            name: value for name, value in self.arguments.items() if name not in _URL_ARGUMENTS
        }
        if self.api_key:
            arguments["api_key"] = self.api_key
        # HTTP clients reject a login in the URL together with the API key's header.
        url, login_header = split_login(self.url or "")
        if login_header:
            arguments["extra_headers"] = {**arguments.get("extra_headers", {}), **login_header}
        if login_header or self.named_url:
            arguments["api_base"] = url
        return arguments

    def _get_server(self) -> str | None:
        variable = self.find_url_variable()
        return os.environ[variable] if variable else self.api_base

    @cached_property
    def _provider_and_name(self) -> tuple[str, str]:
        if self.model.startswith("openai/") or (self.api_base and "/" not in self.model):
            return "openai", self.model.removeprefix("openai/")
        from judges.llm.litellm_import import litellm

        if self.api_base and self.model.partition("/")[0] not in litellm.provider_list:
            return "openai", self.model
        try:
            name, provider = litellm.get_llm_provider(self.model)[:2]
        except litellm.BadRequestError:
            raise JudgeUnavailableError(
                f"Unknown judge {self.model!r}. Use `local` or a litellm model id such as "
                "openai/gpt-4o, or name a self-hosted server in FAITHFUL_API_BASE (for a vision "
                "judge, FAITHFUL_VISION_API_BASE)."
            ) from None
        return provider, name


def resolve_endpoint(settings: JudgeSettings, model: str, *, is_vision: bool = False) -> Endpoint:
    """Return the endpoint of `model`: the LLM judge, the vision judge, a writer or a teacher.

    `FAITHFUL_API_BASE` and the credentials in `FAITHFUL_JUDGE_ARGS` belong to the LLM judge.
    Another model gets them only if it uses the same API.
    """
    judge, arguments = settings.llm_judge, settings.judge_args
    vision_url = settings.vision_api_base if is_vision else None
    if vision_url not in (None, settings.api_base):
        endpoint = Endpoint(
            model, vision_url, _remove_server_arguments(arguments) if judge else arguments
        )
        withholds_key = _is_key_for_judge(settings, endpoint)
    elif vision_url or _uses_judge_server(settings, model):
        endpoint = Endpoint(model, settings.api_base, arguments)
        withholds_key = _is_key_for_vision_judge(settings, endpoint)
    else:
        endpoint, withholds_key = Endpoint(model, None, _remove_server_arguments(arguments)), False
    if is_vision and settings.vision_api_key:
        return replace(endpoint, api_key=settings.vision_api_key.get_secret_value())
    if withholds_key and "api_key" not in endpoint.arguments:
        return replace(endpoint, api_key=_PLACEHOLDER_API_KEY)
    return endpoint


def reject_self_judging(settings: JudgeSettings, tested_url: str | None) -> None:
    """Raise if a provider's variable sends a judge's requests to the tested model's server.

    Many servers answer to any model name, so the model would judge itself under the judge's name.
    """
    if not tested_url or _is_openai_url(tested_url):
        return
    for model, is_vision in ((settings.llm_judge, False), (settings.llm_vision_judge, True)):
        if model is None:
            continue
        endpoint = resolve_endpoint(settings, model, is_vision=is_vision)
        variable = endpoint.find_url_variable()
        if variable and _get_address(os.environ[variable]) == _get_address(tested_url):
            setting = "FAITHFUL_VISION_API_BASE" if is_vision else "FAITHFUL_API_BASE"
            raise JudgeUnavailableError(
                f"{variable} names the tested model's server, so the model would judge itself as "
                f"{model}. Set {setting} to the judge's server, such as https://api.openai.com/v1, "
                "or to this one if it also serves the judge."
            )


def split_login(url: str) -> tuple[str, dict[str, str]]:
    """Return `url` without its `user:password@`, and the header that carries that login."""
    parts = urlsplit(url)
    if parts.username is None:
        return url, {}
    login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    header = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), header


def _uses_judge_server(settings: JudgeSettings, model: str) -> bool:
    """Return whether `settings.api_base` and the credentials in `judge_args` apply to `model`."""
    judge = settings.llm_judge
    if model == judge or not (settings.api_base or (judge and settings.judge_args)):
        return True
    endpoint = Endpoint(model, settings.api_base)
    if judge is None:
        return endpoint.provider in SELF_HOSTED_PROVIDERS
    if endpoint.provider != Endpoint(judge, settings.api_base).provider:
        return False
    if settings.api_base and model.startswith("openai/") and not judge.startswith("openai/"):
        from judges.llm.litellm_import import litellm

        # Beside a self-hosted `my-model`, openai/gpt-4o means OpenAI's.
        return endpoint.name not in litellm.open_ai_chat_completion_models
    return True


def _is_key_for_judge(settings: JudgeSettings, vision_endpoint: Endpoint) -> bool:
    """Return whether the key variable of `vision_endpoint` is for the LLM judge's server."""
    if settings.llm_judge is None or _is_openai_url(vision_endpoint.api_base):
        return False
    return Endpoint(settings.llm_judge, settings.api_base).provider == vision_endpoint.provider


def _is_key_for_vision_judge(settings: JudgeSettings, endpoint: Endpoint) -> bool:
    """Return whether `endpoint` would get the OPENAI_API_KEY of a vision judge at OpenAI."""
    model = settings.llm_vision_judge
    if not (model and endpoint.api_base) or settings.vision_api_key:
        return False
    if _is_openai_url(endpoint.api_base) or endpoint.provider != "openai":
        return False
    if settings.vision_api_base:
        return _is_openai_url(settings.vision_api_base)
    return model.startswith("openai/") and not _uses_judge_server(settings, model)


def _is_openai_url(url: str | None) -> bool:
    return urlsplit(url or "").hostname == "api.openai.com"


def _remove_server_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in arguments.items()
        if name not in _SERVER_ARGUMENTS and not is_secret_name(name)
    }


def _redact_credentials(arguments: Mapping[str, Any]) -> dict[str, Any]:
    redacted = dict(arguments)
    for name, value in arguments.items():
        if _CREDENTIAL_NAME.search(name) or name in _URL_ARGUMENTS:
            redacted |= redact_secrets({name: value})
        elif isinstance(value, Mapping) and not name.endswith("headers"):
            redacted[name] = _redact_credentials(value)
    return redacted


def _get_address(url: str) -> tuple[str | None, int | None]:
    parts = urlsplit(url)
    host = "localhost" if parts.hostname in _LOOPBACK_HOSTS else parts.hostname
    return host, parts.port or {"http": 80, "https": 443}.get(parts.scheme)

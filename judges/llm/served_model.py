"""Ask a self-hosted server which model it serves under the judge's name."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from faithful_core.errors import JudgeUnavailableError
from judges.llm.endpoint import OLLAMA_PROVIDERS, SELF_HOSTED_PROVIDERS, Endpoint, split_login

if TYPE_CHECKING:
    import httpx2

_TIMEOUT_SECONDS = 5
_DEFAULT_OLLAMA_URL = "http://localhost:11434"
_OLLAMA_OWNER = "library"
_NOT_READY_STATUSES = (502, 503, 504)
_LLAMA_CPP_WEIGHT_FIELDS = ("n_vocab", "n_embd", "n_params", "size")


@dataclass(frozen=True)
class ServedModel:
    """What a server reports about a model.

    Attributes:
        identity: Fields that change with the weights. Empty if the server reports only the name.
        is_ollama: Whether the server is Ollama, through either of its APIs.
    """

    identity: dict[str, Any]
    is_ollama: bool = False


class _ListedModel(BaseModel):
    id: str = Field(validation_alias=AliasChoices("id", "name", "model"))
    owned_by: str | None = None
    root: str | None = None  # vLLM, SGLang: the path or Hub id of the weights
    digest: str | None = None  # Ollama
    meta: dict[str, Any] | None = None  # llama.cpp


class _Listing(BaseModel):
    models: list[_ListedModel] = Field(validation_alias=AliasChoices("data", "models"))


def fetch_served_model(endpoint: Endpoint) -> ServedModel | None:
    """Read the server's list of models. Return None if the server is not reachable or not ready.

    Raises:
        JudgeUnavailableError: A provider's variable selects a server with only another model.
    """
    is_ollama = endpoint.provider in OLLAMA_PROVIDERS
    url = endpoint.url or (_DEFAULT_OLLAMA_URL if is_ollama else None)
    if url is None or endpoint.provider not in SELF_HOSTED_PROVIDERS:
        return ServedModel({})
    import httpx2

    url = split_login(url)[0].rstrip("/")
    # Loading the CA certificates takes longer than the request, and `http://` needs none.
    verify = url.startswith("https") and endpoint.arguments.get("ssl_verify") is not False
    try:
        with httpx2.Client(
            headers=_build_headers(endpoint), timeout=_TIMEOUT_SECONDS, verify=verify
        ) as client:
            models = [] if is_ollama else _fetch_models(client, f"{url}/models")
            is_ollama = is_ollama or any(model.owned_by == _OLLAMA_OWNER for model in models)
            if is_ollama:
                models = _fetch_models(client, f"{url.removesuffix('/v1')}/api/tags")
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeEncodeError):
        return None
    names = (endpoint.name, f"{endpoint.name}:latest")
    model = next((model for model in models if model.id in names), None)
    if model is None and len(models) == 1 and not is_ollama:  # llama.cpp answers to any name
        model = models[0]
        _reject_other_model(endpoint, model.id)
    return ServedModel(_get_identity(model, names) if model else {}, is_ollama)


def _build_headers(endpoint: Endpoint) -> dict[str, str]:
    arguments = endpoint.build_litellm_arguments()
    key_variable = f"{endpoint.provider.removesuffix('_chat').upper()}_API_KEY"
    api_key = (arguments.get("api_key") or os.environ.get(key_variable, "")).strip()
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    for argument in ("headers", "extra_headers"):
        headers |= {name.title(): str(value) for name, value in arguments.get(argument, {}).items()}
    return headers


def _fetch_models(client: "httpx2.Client", url: str) -> list[_ListedModel]:
    response = client.get(url)
    if response.status_code in _NOT_READY_STATUSES:
        response.raise_for_status()
    try:
        return _Listing.model_validate_json(response.content).models
    except ValidationError:  # the server has no such list
        return []


def _reject_other_model(endpoint: Endpoint, served_name: str) -> None:
    if endpoint.provider == "openai" and (variable := endpoint.find_url_variable()):
        raise JudgeUnavailableError(
            f"{variable} names a server that serves only {served_name}, whose verdicts would be "
            f"recorded as those of {endpoint.model}. Set FAITHFUL_API_BASE (for a vision judge, "
            "FAITHFUL_VISION_API_BASE) to the judge's server."
        )


def _get_identity(model: _ListedModel, requested_names: tuple[str, ...]) -> dict[str, Any]:
    fields = {
        **model.model_dump(include={"id", "root", "digest"}),
        **{name: (model.meta or {}).get(name) for name in _LLAMA_CPP_WEIGHT_FIELDS},
    }
    return {name: value for name, value in fields.items() if value and value not in requested_names}

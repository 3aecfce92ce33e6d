"""Redact API keys and other secrets from values that are printed or stored."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

_PLACEHOLDER = "[hidden]"
_SECRET_NAME = re.compile(
    r"(key|token|secrets?|password|credentials?|authorization|headers|api[-_]?keys"
    r"|(?<![a-z])(auth|bearer|cookie))$",
    re.I,
)
_SECRET_IN_URL = re.compile(
    r'(?<=://)[^/\s@]{1,500}(?=@)|(?<=key=)[^&\s"\\]+|(?<=token=)[^&\s"\\]+'
)
# A server defines the fields of `extra_body`, so a key there is recognized by its value.
_FREE_FORM_FIELD = "extra_body"
_KEY_FORMAT = re.compile(
    r"(?<![\w-])(sk[-_]|gsk_|hf_|xai-|AIza|Bearer )[\w-]{8}"
    r"|(?=[A-Za-z]{0,19}\d)(?=\d{0,19}[A-Za-z])[A-Za-z\d]{20}"
    r"|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}"
)
# What users set for a server that needs no key: a word, a short phrase or a number.
_PLACEHOLDER_KEY = re.compile(r"(?:[A-Z]?[a-z]{1,15}|[A-Z]{1,15})(?: [a-z]+)*|\d{1,12}|not-[a-z]+")
_MIN_SECRET_LENGTH = 8


def redact_secrets(value: Any) -> Any:
    """Redact secret fields, URL credentials and secret environment values in a JSON `value`.

    A placeholder such as `OPENAI_API_KEY=anything` is ordinary text, and is kept.
    """
    return make_redactor({}, keep_placeholders=True)(value)


def make_redactor(
    known_fields: Mapping[str, Any], *, keep_placeholders: bool = False
) -> Callable[[Any], Any]:
    """Return a `redact_secrets` function that also redacts the secrets in `known_fields`.

    Args:
        known_fields: Arguments that may hold secrets.
        keep_placeholders: Whether to keep a key that is an ordinary word. Leave it off for error
            messages, in which a server may quote a weak password.
    """
    secrets = [
        secret
        for secret in (*_find_secrets(dict(os.environ)), *_find_secrets(known_fields))
        if not (keep_placeholders and _PLACEHOLDER_KEY.fullmatch(secret.strip()))
    ]
    return partial(_redact_value, secrets=secrets)


def is_secret_name(name: str) -> bool:
    """Return whether a field or variable called `name` holds a secret."""
    return bool(_SECRET_NAME.search(name))


def redact_url_secrets(text: str) -> str:
    """Redact the logins, and the `key` and `token` parameters, of the URLs in `text`."""
    return _SECRET_IN_URL.sub(_PLACEHOLDER, text)


def _redact_value(value: Any, secrets: list[str], *, is_free_form: bool = False) -> Any:
    if isinstance(value, Mapping):
        return {
            name: _PLACEHOLDER
            if is_secret_name(str(name))
            else _redact_value(item, secrets, is_free_form=is_free_form or name == _FREE_FORM_FIELD)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_redact_value(item, secrets, is_free_form=is_free_form) for item in value]
    if isinstance(value, str):
        if is_free_form and _KEY_FORMAT.search(value):
            return _PLACEHOLDER
        for secret in secrets:
            value = value.replace(secret, _PLACEHOLDER)
        return redact_url_secrets(value)
    return value


def _find_secrets(
    value: Any, *, is_secret: bool = False, is_free_form: bool = False
) -> Iterator[str]:
    """Yield each secret and its last word: a server may quote it without "Bearer" or a newline."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _find_secrets(
                item,
                is_secret=is_secret or is_secret_name(str(name)),
                is_free_form=is_free_form or name == _FREE_FORM_FIELD,
            )
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _find_secrets(item, is_secret=is_secret, is_free_form=is_free_form)
    elif isinstance(value, str) and (is_secret or (is_free_form and _KEY_FORMAT.search(value))):
        yield from (
            text for text in (value, *value.split()[-1:]) if len(text) >= _MIN_SECRET_LENGTH
        )

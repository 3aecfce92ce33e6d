"""User-facing errors, validation messages, and the failure budget."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError

MAX_FAILURE_PERCENT = 5
"""The percentage of rows or requests that may fail before a command stops with an error."""


class UserError(Exception):
    """An error that the user can fix. Commands print it without a traceback.

    The message says what happened, where, and what to do next.
    """


class JudgeUnavailableError(UserError):
    """The judge cannot give any verdict: an invalid API key, an unknown model, a dead server."""


class InvalidArgumentError(UserError):
    """A keyword argument has an invalid value.

    A command that passed one of its options as `name` reports `reason` under the option's flag.
    """

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name = name
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


@dataclass(frozen=True)
class FieldError:
    """One error of a pydantic validation.

    Attributes:
        location: The keys and list indices that lead to the field. Empty for the document itself.
        message: What is wrong, without a final period.
        type: pydantic's error type, such as `extra_forbidden`.
        value: The rejected input.
    """

    location: tuple[int | str, ...]
    message: str
    type: str
    value: Any


def get_first_field_error(error: "ValidationError") -> FieldError:
    """Return the first error of a validation. Later ones are often its consequences."""
    details = error.errors()[0]
    message = details["msg"].removeprefix("Value error, ").removesuffix(".")
    return FieldError(details["loc"], message, details["type"], details["input"])


def format_validation_error(error: "ValidationError") -> str:
    """Format the first error of a validation as "`dotted.path`: message", with no final period."""
    field_error = get_first_field_error(error)
    path = ".".join(map(str, field_error.location))
    return f"`{path}`: {field_error.message}" if path else field_error.message


def exceeds_failure_budget(failure_count: int, total_count: int) -> bool:
    """Return whether `failure_count` is over `MAX_FAILURE_PERCENT` percent of `total_count`."""
    return 100 * failure_count > MAX_FAILURE_PERCENT * total_count

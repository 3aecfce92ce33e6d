"""What a backend produced for one request, and its conversion to and from lmms-eval's types."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from lmms_eval.api.instance import GenerationResult, TokenCounts, unwrap_generation_output

from lmms_eval_tasks.responses import Response, is_backend_error, parse_finish_reason


@dataclass(frozen=True)
class BackendOutput:
    """A response with all that is known about its generation.

    Attributes:
        response: The text and the finish reason.
        token_counts: The fields of lmms-eval's `TokenCounts` that are known.
        settings: The generation settings that were really used, or None if they are unknown.
        separate_reasoning_length: The characters of reasoning returned apart from the text.
    """

    response: Response
    token_counts: dict[str, int] = field(default_factory=dict)
    settings: dict[str, Any] | None = None
    separate_reasoning_length: int = 0

    @classmethod
    def from_result(cls, result: Any) -> "BackendOutput":
        """Convert one element of the list that a backend's `generate_until` returns."""
        if isinstance(result, list) and len(result) == 1:
            result = result[0]
        text, counts = (None, None) if result is None else unwrap_generation_output(result)
        finish_reason = parse_finish_reason(getattr(result, "finish_reason", None))
        if text is None or (finish_reason is None and is_backend_error(text)):
            response = Response(None, error=text)
        else:
            response = Response(text, finish_reason)
        return cls(response, counts.to_dict() if counts else {})

    def to_result(self) -> GenerationResult:
        """Return a result for lmms-eval, from which `get_attached_output` recovers this object."""
        counts = _TokenCountsWithOutput(**self.token_counts)
        counts.output = self
        return GenerationResult(self.response.text or "", counts)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "BackendOutput":
        """Invert `to_json`."""
        return cls(**{**fields, "response": Response.from_sample(fields["response"])})

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return {**asdict(self), "response": self.response.to_columns()}

    def replace_response(self, **changes: Any) -> "BackendOutput":
        """Return a copy with `changes` applied to the fields of `response`."""
        return replace(self, response=replace(self.response, **changes))


class _TokenCountsWithOutput(TokenCounts):  # type: ignore[misc]
    """The evaluator passes only a result's text and its token counts on to the task."""

    output: BackendOutput


def get_attached_output(token_counts: Any) -> BackendOutput | None:
    """Return the output whose `to_result` created `token_counts`, or None if there is none."""
    return token_counts.output if isinstance(token_counts, _TokenCountsWithOutput) else None

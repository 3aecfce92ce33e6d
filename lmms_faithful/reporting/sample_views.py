"""Convert samples to the JSON records that `templates/report.js` displays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

from faithful_core.reasoning import strip_reasoning
from judges.charts.claims import Claim
from judges.charts.evidence import Evidence
from lmms_eval_tasks.data.row import Sample
from lmms_eval_tasks.metrics import is_judged
from lmms_eval_tasks.view import View

Status = Literal["passed", "failed", "unjudged"]
Segment = tuple[str, int | None]
"""A substring of a response, and the index of the claim that it states, if any."""

_STATUS_BY_SUCCESS: dict[bool | None, Status] = {True: "passed", False: "failed", None: "unjudged"}


class ClaimView(TypedDict):
    """A claim, with the (row, column) of each table cell that it was checked against."""

    text: str
    verdict: str
    reason: str
    cells: list[tuple[int, int]]


@dataclass(frozen=True)
class SampleView:
    """One sample of the report.

    Attributes:
        filters: The names of the view's `sample_filters` that select the sample.
        finish_reason: Why generation ended, or "" if the backend did not tell.
        input_fields: Text by label, displayed before the response.
        verdict_fields: Text by label, displayed after the response.
        image_index: An index into `SampleViewBuilder.image_indices`.
        table_index: An index into `SampleViewBuilder.table_indices`.
    """

    row_number: int
    type: str
    verdict: str
    status: Status
    filters: list[str]
    finish_reason: str
    input_fields: dict[str, str]
    response: list[Segment]
    verdict_fields: dict[str, str]
    claims: list[ClaimView]
    image_index: int | None
    table_index: int | None


class SampleViewBuilder:
    """Builds sample views, and indexes their images and tables so that each is embedded once."""

    def __init__(self) -> None:
        self.image_indices: dict[str, int] = {}
        self.table_indices: dict[Evidence, int] = {}

    def build_views(self, view: View, samples: Sequence[Sample]) -> list[SampleView]:
        """Return a sample view for each of `samples`."""
        return [self._build_view(view, number, sample) for number, sample in enumerate(samples, 1)]

    def _build_view(self, view: View, row_number: int, sample: Sample) -> SampleView:
        claims = view.get_claims(sample)
        full_response = "" if sample["response"] is None else str(sample["response"])
        response_text = strip_reasoning(full_response)
        verdict_labels = {**view.verdict_fields, "error": "Error"}
        if claims:
            verdict_labels.pop("reason", None)  # Each claim displays its reason.
        verdict_fields = _select_fields(sample, verdict_labels)
        if response_text != full_response.strip():
            verdict_fields["Raw output"] = full_response
        judged = is_judged(sample)
        return SampleView(
            row_number=row_number,
            type=view.get_row_type(sample),
            verdict=view.benchmark.describe_outcome(sample) if judged else "unjudged",
            status=_STATUS_BY_SUCCESS[view.is_success(sample) if judged else None],
            filters=[
                name for name, selects in view.sample_filters.items() if judged and selects(sample)
            ],
            finish_reason=str(sample.get("finish_reason") or ""),
            input_fields=_select_fields(sample, view.input_fields),
            response=list(split_at_claims(response_text, [claim.span for claim in claims])),
            verdict_fields=verdict_fields,
            claims=[_build_claim_view(claim) for claim in claims],
            image_index=_assign_index(self.image_indices, sample.get("image")),
            table_index=_assign_index(self.table_indices, view.get_evidence(sample)),
        )


def split_at_claims(text: str, spans: Sequence[tuple[int, int] | None]) -> Iterator[Segment]:
    """Split `text` at the claims' `spans`. Overlapping text goes to the span that starts first.

    This is not left to the page, because JavaScript indexes strings by UTF-16 code unit.
    """
    position = 0
    for (start, end), index in sorted((span, index) for index, span in enumerate(spans) if span):
        start = max(start, position)
        if start < end:
            yield text[position:start], None
            yield text[start:end], index
            position = end
    yield text[position:], None


def _assign_index[Key](indices: dict[Key, int], key: Key | None) -> int | None:
    return indices.setdefault(key, len(indices)) if key else None


def _select_fields(sample: Sample, label_by_column: Mapping[str, str]) -> dict[str, str]:
    return {
        label: str(sample[column])
        for column, label in label_by_column.items()
        if sample.get(column) not in (None, "")
    }


def _build_claim_view(claim: Claim) -> ClaimView:
    cells = [(cell.row, cell.column) for cell in claim.cells]
    return ClaimView(text=claim.text, verdict=claim.verdict, reason=claim.reason, cells=cells)

"""Write a page for labelling a random sample of a run, and read the saved labels."""

import os
import random
from collections.abc import Iterator
from pathlib import Path

from faithful_core.errors import InvalidArgumentError, UserError
from faithful_core.hashing import hash_json
from faithful_core.reasoning import strip_reasoning
from judges.charts.evidence import Evidence
from lmms_eval_tasks.data.row import Sample
from lmms_eval_tasks.registry import find_view
from lmms_eval_tasks.runs import Run
from lmms_eval_tasks.view import AuditQuestion, View
from lmms_faithful.datasets.review.page import (
    Review,
    ReviewChoice,
    ReviewField,
    ReviewItem,
    read_decisions,
    write_review_page,
)
from lmms_faithful.reporting.pages import HTML_SUFFIXES
from lmms_faithful.run_sources import RunSource, StrPath, load_run

LABELS_FILE = "labels.jsonl"


def draw_audit(
    run: RunSource, output: StrPath = "audit.html", *, size: int = 100, seed: int = 0
) -> Path:
    """Write a page for labelling randomly sampled rows, and return its path.

    The page does not show the judge's verdicts.

    Args:
        run: A scored run, or its directory.
        output: The HTML file to write, or a directory in which to write `audit.html`.
        size: The number of rows. With the same seed, a larger sample begins with a smaller one.
        seed: The random seed for sampling rows.
    """
    if size < 1:
        raise InvalidArgumentError("size", f"must be at least 1, got {size}.")
    audited_run, path = load_run(run), Path(output)
    view = find_audit_view(audited_run)
    indices = [
        index for index, sample in enumerate(audited_run.samples) if sample["response"] is not None
    ]
    random.Random(seed).shuffle(indices)
    review = Review(
        title=f"Audit of {audited_run.record.dataset_label}",
        instructions="Label the rows in order and skip none, so that the sample stays random.",
        choices=_list_choices(view),
        items=[_build_review_item(audited_run, view, index) for index in indices[:size]],
        file_name=LABELS_FILE,
    )
    if path.suffix.lower() not in HTML_SUFFIXES:
        path /= "audit.html"
    write_review_page(review, path)
    return path


def read_labels(run: Run, path: Path) -> dict[int, str]:
    """Read a labels file, and return the labels by row index in `run`."""
    view = find_audit_view(run)
    index_by_id = {
        compute_item_id(view, index, sample): index for index, sample in enumerate(run.samples)
    }
    labels = {}
    for item_id, decision in read_decisions(path, _list_choices(view)).items():
        if item_id not in index_by_id:
            raise UserError(
                f"{decision.location}: {item_id} is not a response of {run.directory}. Labels "
                "apply only to the responses that they were made on, so label a sample of this run."
            )
        index = index_by_id[item_id]
        valid_choices = find_audit_question(view, run.samples[index]).choices
        if decision.choice not in valid_choices:
            raise UserError(
                f"{decision.location}: this row cannot be labelled {decision.choice}. "
                f"Use {', '.join(valid_choices)}."
            )
        labels[index] = decision.choice
    return labels


def find_audit_view(run: Run) -> View:
    """Return the view of the run's benchmark, or raise `UserError` if it defines no labels."""
    view = find_view(run.record.benchmark)
    if not view.audit_questions:
        raise UserError(f"{run.directory}: {run.record.benchmark} defines no audit labels.")
    return view


def find_audit_question(view: View, sample: Sample) -> AuditQuestion:
    """Return the first audit question that applies to `sample`."""
    return next(question for question in view.audit_questions if question.applies_to(sample))


def compute_item_id(view: View, row_index: int, sample: Sample) -> str:
    """Return the id of a row and its response. It is the same under every judge."""
    digest = hash_json(view.benchmark.get_row_identity(sample), sample["response"])
    return f"row{row_index + 1}-{digest[:8]}"


def _list_choices(view: View) -> list[ReviewChoice]:
    return [
        ReviewChoice(name, key=str(number))
        for question in view.audit_questions
        for number, name in enumerate(question.choices, 1)
    ]


def _build_review_item(run: Run, view: View, row_index: int) -> ReviewItem:
    sample = run.samples[row_index]
    question, image = find_audit_question(view, sample), sample.get("image")
    # A table that a vision judge extracted is itself under audit, so only the image is shown.
    has_image = bool(image) and os.path.isfile(str(image))  # noqa: PTH113 (never raises)
    evidence = view.get_evidence(sample) if sample.get("table") or not has_image else None
    fields = [
        ReviewField(label, str(sample[column]))
        for column, label in view.input_fields.items()
        if sample.get(column) not in (None, "")
    ]
    fields.append(ReviewField("Response", strip_reasoning(str(sample["response"]))))
    fields.append(ReviewField("To decide", question.text.format_map(run.record.judge_settings)))
    if evidence:
        table = "\n".join(_format_evidence_lines(evidence))
        fields.append(ReviewField("The chart's table", table, is_tabular=True))
    return ReviewItem(
        id=compute_item_id(view, row_index, sample),
        fields=fields,
        image=Path(image) if image else None,
        choices=list(question.choices),
    )


def _format_evidence_lines(evidence: Evidence) -> Iterator[str]:
    """Yield the title, the unit and the rows, whose cells are padded into columns."""
    yield from filter(None, [evidence.title, evidence.unit and f"Unit: {evidence.unit}"])
    columns = [
        [evidence.category_axis, *evidence.categories],
        *([series.name, *series.values] for series in evidence.series),
    ]
    label_width, *value_widths = (max(map(len, column)) for column in columns)
    for label, *values in zip(*columns, strict=True):
        yield " | ".join([label.ljust(label_width), *map(str.rjust, values, value_widths)])

"""Audit a judge against a person's labels or against a second judge."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from faithful_core.errors import UserError
from faithful_core.statistics import Estimate
from lmms_eval_tasks.data.row import Sample
from lmms_eval_tasks.metrics import is_judged
from lmms_eval_tasks.runs import Run
from lmms_eval_tasks.view import AuditQuestion, View
from lmms_faithful.analysis.audit_labels import find_audit_question, find_audit_view, read_labels
from lmms_faithful.analysis.statistics import (
    Agreement,
    ClusteredValues,
    assign_cluster_indices,
    compute_agreement,
    compute_corrected_rate,
)
from lmms_faithful.reporting.tables import Cell, NumericCell, Table
from lmms_faithful.run_sources import RunSource, StrPath, load_run, match_row_indices

MIN_LABEL_COUNT = 10
"""The number of labels that a rate needs among its rows to be corrected."""


@dataclass(frozen=True)
class Audit:
    """The judge of `run` compared with a reference: labels, or a second judge.

    Attributes:
        agreements: The agreement by name of the audit question, such as `Conflict rows`.
        corrected: The bias-corrected rates by metric name. `n` is the number of labels.
        excluded_count: The number of rows that were excluded because a verdict is missing.
    """

    run: Run
    reference_name: str
    agreements: dict[str, Agreement]
    corrected: dict[str, Estimate]
    excluded_count: int

    def build_tables(self) -> list[Table]:
        """Return the agreement table, the confusion matrices and any corrected rates."""
        view = find_audit_view(self.run)
        tables = [self._build_agreement_table()]
        tables += [
            self._build_confusion_table(question)
            for question in view.audit_questions
            if question.name in self.agreements
        ]
        if self.corrected:
            tables.append(self._build_corrected_rate_table(view))
        return tables

    def _build_agreement_table(self) -> Table:
        rows: list[list[Cell]] = [
            [
                name,
                agreement.rate.n,
                NumericCell.from_estimate(agreement.rate),
                None if agreement.kappa is None else NumericCell(agreement.kappa),
            ]
            for name, agreement in self.agreements.items()
        ]
        caption = (
            f"Agreement of {self.run.record.judge_name} with {self.reference_name}. "
            "Brackets show 95% intervals."
        )
        if self.excluded_count:
            caption += f" Rows excluded for lack of a verdict: {self.excluded_count}."
        return Table("agreement", caption, ["Rows", "n", "Agreement (%)", "Kappa"], rows)

    def _build_confusion_table(self, question: AuditQuestion) -> Table:
        judge, choices = str(self.run.record.judge_name), list(question.choices)
        confusion = self.agreements[question.name].confusion
        return Table(
            f"confusion_{question.name.lower().replace(' ', '_')}",
            f"{question.name}: confusion matrix of {judge} (rows) and {self.reference_name} "
            "(columns).",
            [judge, *choices],
            [[row, *(confusion[row, column] for column in choices)] for row in choices],
        )

    def _build_corrected_rate_table(self, view: View) -> Table:
        rows: list[list[Cell]] = [
            [
                view.format_metric_title(name),
                NumericCell.from_estimate(self.run.metrics[name]),
                NumericCell.from_estimate(rate),
                rate.n,
            ]
            for name, rate in self.corrected.items()
        ]
        return Table(
            "corrected_rates",
            "Rates corrected for the judge's bias by prediction-powered inference. They are valid "
            "if the labelled rows are a random sample.",
            ["Metric", "By the judge", "Corrected", "Labels"],
            rows,
        )


def audit(run: RunSource, labels: StrPath) -> Audit:
    """Measure a judge's agreement with labels, and correct the run's rates for its bias.

    Args:
        run: A scored run, or its directory.
        labels: The file that was saved from the page of `draw_audit`.

    Raises:
        UserError: A label is invalid or is for another response, or no labelled row is judged.
    """
    audited_run = load_run(run)
    all_labels = read_labels(audited_run, Path(labels))
    view = find_audit_view(audited_run)
    judged_labels = {
        index: label
        for index, label in all_labels.items()
        if _get_judge_choice(view, audited_run.samples[index])
    }
    if not judged_labels:
        raise UserError(f"{labels}: none of its rows has a verdict in {audited_run.directory}.")
    return Audit(
        run=audited_run,
        reference_name="the labels",
        agreements=_compute_agreements(audited_run, judged_labels),
        corrected=dict(_compute_corrected_rates(audited_run, judged_labels)),
        excluded_count=len(all_labels) - len(judged_labels),
    )


def compare_judges(first: RunSource, second: RunSource) -> Audit:
    """Measure the agreement of two judges.

    Args:
        first: A scored run, or its directory.
        second: A run of the same responses under another judge, or its directory.

    Raises:
        UserError: The runs have different rows or different responses.
    """
    first_run, second_run = load_run(first), load_run(second)
    view = find_audit_view(first_run)
    labels = {}
    indices = match_row_indices(first_run, second_run)
    for index, sample in zip(indices, second_run.samples, strict=True):
        first_sample = first_run.samples[index]
        if sample["response"] != first_sample["response"]:
            raise UserError(
                f"{sample.location}: the response differs from that of {first_sample.location}. "
                "Judges can be compared on the same responses only: create the second run with "
                "`lmms-faithful score RUN --judge NAME`."
            )
        if (choice := _get_judge_choice(view, sample)) and _get_judge_choice(view, first_sample):
            labels[index] = choice
    reference_name = str(second_run.record.judge_name)
    if reference_name == first_run.record.judge_name:
        reference_name += f" ({second_run.directory.name})"
    return Audit(
        run=first_run,
        reference_name=reference_name,
        agreements=_compute_agreements(first_run, labels),
        corrected={},
        excluded_count=len(first_run.samples) - len(labels),
    )


def _get_judge_choice(view: View, sample: Sample) -> str | None:
    """Return the judge's answer to the sample's audit question, or None if it gave none."""
    return find_audit_question(view, sample).get_judge_choice(sample) if is_judged(sample) else None


def _compute_agreements(run: Run, labels: Mapping[int, str]) -> dict[str, Agreement]:
    view = find_audit_view(run)
    cluster_keys = view.benchmark.get_cluster_keys(run.samples)
    return {
        question.name: compute_agreement(
            [str(question.get_judge_choice(run.samples[index])) for index in indices],
            [labels[index] for index in indices],
            [cluster_keys[index] for index in indices],
        )
        for question in view.audit_questions
        if (indices := [index for index in labels if question.applies_to(run.samples[index])])
    }


def _compute_corrected_rates(run: Run, labels: Mapping[int, str]) -> Iterator[tuple[str, Estimate]]:
    """Yield each audited rate that has `MIN_LABEL_COUNT` labels, corrected for the judge's bias.

    The labels replace the verdict columns, so that the metric's definition also applies to them.
    """
    view = find_audit_view(run)
    cluster_indices = assign_cluster_indices(view.benchmark.get_cluster_keys(run.samples))
    relabelled_samples = [
        sample.with_columns(**find_audit_question(view, sample).choices[labels[index]])
        if index in labels
        else sample
        for index, sample in enumerate(run.samples)
    ]
    for name in view.audited_metrics:
        observe = view.metrics[name].observe
        label_values = [item for item in observe(relabelled_samples) if item.row in labels]
        if len(label_values) < MIN_LABEL_COUNT:
            continue
        verdicts = list(observe(run.samples))
        labelled_verdicts = [item for item in verdicts if item.row in labels]
        other_verdicts = [item for item in verdicts if item.row not in labels]
        arguments = (
            ClusteredValues.from_observations(observations, cluster_indices)
            for observations in (label_values, labelled_verdicts, other_verdicts)
        )
        yield name, compute_corrected_rate(*arguments)

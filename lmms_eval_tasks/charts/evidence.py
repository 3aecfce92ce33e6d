"""Find each row's evidence: in the user's corrections, in the row, or with a vision judge."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from faithful_core.errors import (
    MAX_FAILURE_PERCENT,
    JudgeUnavailableError,
    UserError,
    exceeds_failure_budget,
)
from faithful_core.files import write_atomically
from faithful_core.hashing import hash_json
from judges.base import Failure, Usage
from judges.charts.claims import Claim
from judges.charts.deplot import judge as deplot
from judges.charts.evidence import Evidence
from judges.charts.executor import has_failing_check, recheck
from judges.charts.llm.evidence_extractor import VisionJudge, create_vision_judge
from judges.settings import LOCAL, JudgeSettings
from lmms_eval_tasks.charts.rows import (
    SUSPECT_TABLE_SOURCE,
    TABLE_SOURCE,
    TABLE_SOURCES,
    USER_SOURCE,
    get_evidence,
    has_suspect_table,
    read_evidence,
)
from lmms_eval_tasks.data.row import Row, check_images

EVIDENCE_DIRECTORY_VARIABLE = "FAITHFUL_EVIDENCE_DIR"

_VISION_SOURCE_PREFIX = "vision judge "
_LOCAL_VISION_SOURCE = _VISION_SOURCE_PREFIX + LOCAL


class SourcedEvidence(NamedTuple):
    """A chart's evidence and its source, such as "table"."""

    evidence: Evidence
    source: str

    @classmethod
    def from_sample(cls, sample: Row) -> Self:
        """Read the evidence that a stored sample was judged against."""
        return cls(read_evidence(sample["evidence"]), sample["evidence_source"])

    @property
    def columns(self) -> dict[str, Any]:
        """The `evidence` and `evidence_source` columns of a sample."""
        return {"evidence": self.evidence.model_dump(mode="json"), "evidence_source": self.source}

    def withhold_unreliable_flag(self, claim: Claim) -> Claim:
        """Return `claim`, as uncertain if this source is too inaccurate to contradict it."""
        if self.source == _LOCAL_VISION_SOURCE:
            return deplot.withhold_unreliable_flag(claim, self.evidence)
        return claim

    def recheck_claim(self, claim: Claim, tolerance: float) -> Claim:
        """Return `claim` as it would have been judged against this evidence at `tolerance`."""
        return self.withhold_unreliable_flag(recheck(claim, self.evidence, tolerance))

    def is_flagged_at(self, claim: Claim, tolerance: float) -> bool:
        """Return whether `recheck_claim` gives an unsupported claim, quickly where it does not."""
        return (
            has_failing_check(claim, self.evidence, tolerance)
            and self.recheck_claim(claim, tolerance).verdict == "unsupported"
        )


@dataclass(frozen=True)
class SuspectTable(Failure):
    """The result for a chart whose only evidence is a table that may be corrupt.

    Its claims cannot be checked, but its answer can be graded, so it is outside the failure budget.
    """

    error: str = "the table may be corrupt, so the claims were not checked"

    columns: ClassVar = {"evidence_source": SUSPECT_TABLE_SOURCE}


class EvidenceFinder:
    """Finds the evidence of validated rows, and caches what the vision judge extracts."""

    def __init__(self, settings: JudgeSettings) -> None:
        is_vision_judge_local = (settings.vision_judge or "").strip().lower() == LOCAL
        self._vision_judge = (
            deplot.LocalVisionJudge(settings)
            if is_vision_judge_local
            else create_vision_judge(settings)
        )
        self._is_vision_judge_explicit = settings.vision_judge is not None
        self._trust_tables = settings.trust_tables
        self._correction_by_chart = _read_corrections(os.environ.get(EVIDENCE_DIRECTORY_VARIABLE))
        self._extracted_by_chart: dict[str, SourcedEvidence] = {}
        self.usage = self._vision_judge.usage if self._vision_judge else Usage()

    def describe(self) -> dict[str, Any]:
        """Return the settings that select evidence, and a hash of the user's corrections."""
        corrections = {
            chart_hash: evidence.model_dump()
            for chart_hash, evidence in self._correction_by_chart.items()
        }
        return {
            "vision_judge": self._vision_judge.describe() if self._vision_judge else None,
            "corrected_evidence": hash_json(corrections) if corrections else None,
            "trust_tables": self._trust_tables,
        }

    def find_evidence(self, rows: Sequence[Row]) -> list[SourcedEvidence | Failure]:
        """Return each row's evidence. The vision judge receives only images, each one once."""
        rows_with_evidence = [(row, self._get_available_evidence(row)) for row in rows]
        pending_rows = {row["chart_hash"]: row for row, found in rows_with_evidence if not found}
        result_by_chart = (
            self._extract_evidence(self._vision_judge, pending_rows)
            if self._vision_judge
            else _report_missing_tables(pending_rows)
        )
        return [found or result_by_chart[row["chart_hash"]] for row, found in rows_with_evidence]

    def require_evidence(self, rows: Sequence[Row]) -> list[SourcedEvidence | Failure]:
        """Return `find_evidence(rows)`, or raise if its failures exceed the failure budget."""
        results = self.find_evidence(rows)
        failures = [
            result
            for result in results
            if isinstance(result, Failure) and not isinstance(result, SuspectTable)
        ]
        if exceeds_failure_budget(len(failures), len(rows)):
            raise JudgeUnavailableError(
                f"{len(failures)} of {len(rows)} rows have no evidence, which is over "
                f"{MAX_FAILURE_PERCENT}%. Set FAITHFUL_VISION_JUDGE to a model that can read "
                f"their images. The first cause: {failures[0].error}"
            )
        return results

    def _get_available_evidence(self, row: Row) -> SourcedEvidence | SuspectTable | None:
        """Return the row's result, or None if the vision judge has to read its image."""
        row_evidence, source = get_evidence(row), row.get("evidence_source")
        correction = self._correction_by_chart.get(row["chart_hash"])
        extracted = self._extracted_by_chart.get(row["chart_hash"])
        if correction and correction != row_evidence:
            return SourcedEvidence(correction, USER_SOURCE)
        is_from_table = source in TABLE_SOURCES or (row.get("table_fault") and not row_evidence)
        if is_from_table and has_suspect_table(row) and not self._trust_tables:
            # Only a named vision judge is used, because the default one may not accept images.
            has_reader = self._is_vision_judge_explicit and row.get("image")
            return extracted if has_reader else SuspectTable()
        if row_evidence and (correction or not self._is_superseded(row["evidence_source"])):
            return SourcedEvidence(row_evidence, TABLE_SOURCE if is_from_table else str(source))
        return extracted

    def _is_superseded(self, source: str) -> bool:
        """Return whether `source` is a vision judge other than one that the user has named."""
        if not (self._vision_judge and self._is_vision_judge_explicit):
            return False
        current_source = _VISION_SOURCE_PREFIX + self._vision_judge.model
        return source.startswith(_VISION_SOURCE_PREFIX) and source != current_source

    def _extract_evidence(
        self, vision_judge: VisionJudge | deplot.LocalVisionJudge, row_by_chart: Mapping[str, Row]
    ) -> Mapping[str, SourcedEvidence | Failure]:
        check_images(row_by_chart.values())
        results = vision_judge.read([Path(row["image"]) for row in row_by_chart.values()])
        source = _VISION_SOURCE_PREFIX + vision_judge.model
        failures: dict[str, Failure] = {}
        for (chart_hash, row), result in zip(row_by_chart.items(), results, strict=True):
            if not isinstance(result, Failure):
                self._extracted_by_chart[chart_hash] = SourcedEvidence(result, source)
            elif has_suspect_table(row):
                failures[chart_hash] = SuspectTable()
            else:
                failures[chart_hash] = Failure(f"the vision judge gave no evidence: {result.error}")
        return {**self._extracted_by_chart, **failures}


def export_evidence(samples: Sequence[Row], output_directory: Path) -> tuple[int, int]:
    """Write one JSON file per chart. An existing file may hold corrections, so it is kept.

    Returns:
        The number of files written, and the number that already existed.
    """
    sample_by_chart = {
        str(sample["chart_hash"]): sample for sample in samples if sample.get("evidence")
    }
    if not sample_by_chart:
        raise UserError("This run holds no chart evidence. Score it first.")
    written_count = 0
    for chart_hash, sample in sample_by_chart.items():
        if not chart_hash.isalnum():
            raise UserError(f"{chart_hash!r} is not a `chart_hash`: the run has been edited.")
        if not (path := output_directory / f"{chart_hash}.json").exists():
            write_atomically(path, read_evidence(sample["evidence"]).model_dump_json(indent=2))
            written_count += 1
    return written_count, len(sample_by_chart) - written_count


def _report_missing_tables(row_by_chart: Mapping[str, Row]) -> Mapping[str, Failure]:
    """Return a failure for each corrupt table of a public dataset. Raise for any other chart."""
    if rows_without_table := [row for row in row_by_chart.values() if not row.get("table_fault")]:
        raise rows_without_table[0].make_error(
            "this chart has no table, and the judge `local` cannot read images. Set "
            "FAITHFUL_VISION_JUDGE to a model that can, such as openai/gpt-4o, or to `local` for "
            "DePlot, which is free and less accurate, or give the rows a `table`. Charts without "
            f"one: {len(rows_without_table):,}."
        )
    return {chart_hash: Failure(row["table_fault"]) for chart_hash, row in row_by_chart.items()}


def _read_corrections(directory: str | None) -> dict[str, Evidence]:
    """Read the evidence files in `directory`, keyed by the chart hash in their names."""
    if not directory:
        return {}
    paths = sorted(Path(directory).expanduser().glob("[!.]*.json"))
    if not paths:
        raise UserError(
            f"{EVIDENCE_DIRECTORY_VARIABLE}: {directory} holds no .json file. "
            "`lmms-faithful evidence` writes them."
        )
    return {path.stem: read_evidence(path) for path in paths}

"""The labelled sets on which any judge is measured."""

from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.inputs import get_test_data_directory, stream_jsonl
from judges.base import Failure
from judges.charts.claims import ChartCase, ChartVerdict
from judges.charts.table import read_table
from judges.conflict.verdicts import ConflictVerdict
from tests.support import conflict_labels
from tests.support.conflict_labels import LabelledCase


class LabelledChartCase(NamedTuple):
    """One sentence about a chart, and whether it is true."""

    case: ChartCase
    is_supported: bool


def load_conflict_sets(split: str) -> dict[str, list[LabelledCase]]:
    """Load the false-premise sets of the `dev` or `test` split, by name."""
    charthal = conflict_labels.load_charthal_set(get_test_data_directory(), split)
    if split == "dev":
        return {"validation": conflict_labels.load_validation_set(), "charthal": charthal}
    return {
        "held_out": conflict_labels.load_builtin_set("held_out"),
        "blind": conflict_labels.load_builtin_set("blind"),
        "mixed_styles": conflict_labels.load_mixed_styles_set(),
        "published": conflict_labels.load_published_set(get_test_data_directory()),
        "charthal": charthal,
    }


def load_chart_sets(split: str) -> dict[str, list[LabelledChartCase]]:
    """Load the chart sets of the `dev` or `test` split, by name."""
    directory = get_test_data_directory() / "judge_sets"
    return {
        name: [
            LabelledChartCase(
                ChartCase(row["response"], read_table(row["table"], row["title"])),
                row["expected"] == "supported",
            )
            for row in stream_jsonl(directory / f"{name}.{split}.jsonl")
        ]
        for name in ("chocolate", "tabfact")
    }


def matches_conflict_label(row: LabelledCase, result: ConflictVerdict | Failure) -> bool:
    """Return whether `result` agrees with every label that `row` has."""
    counts = conflict_labels.count_agreement([row], [result])
    return all(agreeing_count for agreeing_count, _ in counts.values())


def matches_chart_label(row: LabelledChartCase, result: ChartVerdict | Failure) -> bool:
    """Return whether `result` decides the sentence as labelled. An undecided one disagrees."""
    if isinstance(result, Failure):
        return False
    is_decided = any(claim.verdict != "uncertain" for claim in result.claims)
    return is_decided and result.faithful == row.is_supported


def format_agreement(matches: Sequence[bool]) -> str:
    """Format the fraction of true `matches`, with its counts."""
    return f"{sum(matches) / len(matches):.1%} ({sum(matches)} of {len(matches)})"

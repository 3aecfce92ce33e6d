"""The local chart judge: the parser turns claims into checks, and the executor runs them."""

from collections.abc import Sequence
from typing import Any

from judges.base import Failure, Usage
from judges.charts.answers.extraction import get_chart_labels
from judges.charts.claims import MAX_RESPONSE_CHARACTERS, ChartCase, ChartVerdict
from judges.charts.executor import check_claim
from judges.charts.parser.pipeline import parse_response
from judges.charts.verification.table_index import get_table_index
from judges.charts.version import JUDGE_VERSION
from judges.language import find_language_failure
from judges.settings import JudgeSettings

# Bounds the running time: each number in a response may require a scan of the table.
MAX_CHARACTERS_TIMES_CELLS = 20_000_000

# Frequent words that no other language in Latin script uses as often.
_ENGLISH_WORDS = frozenset({"the", "of", "and", "this", "with", "which", "that", "from", "has"})
_MIN_ENGLISH_WORD_FRACTION = 0.12
_MIN_ENGLISH_WORD_COUNT = 6


class LocalChartJudge:
    """A rule-based chart judge that needs no model, network or cache."""

    def __init__(self, settings: JudgeSettings) -> None:
        self._tolerance = settings.tolerance

    @property
    def usage(self) -> Usage:
        return Usage()

    def describe(self) -> dict[str, Any]:
        """Return the settings and version that identify this judge."""
        return {"tolerance": self._tolerance, "rules": JUDGE_VERSION}

    def check(self) -> None:
        """There is nothing that could be unavailable."""

    def judge(self, cases: Sequence[ChartCase]) -> list[ChartVerdict | Failure]:
        """Return a verdict for each case, or a `Failure` if it is too long or not in English."""
        return [self._judge_case(case) for case in cases]

    def _judge_case(self, case: ChartCase) -> ChartVerdict | Failure:
        response, evidence = case.response, case.evidence
        cell_count = len(evidence.categories) * len(evidence.series)
        max_characters = min(MAX_RESPONSE_CHARACTERS, MAX_CHARACTERS_TIMES_CELLS // cell_count)
        if len(response) > max_characters:
            return Failure(
                f"the response has {len(response):,} characters, and the limit for a table of "
                f"{cell_count:,} values is {max_characters:,}"
            )
        if not _is_plainly_english(response):
            copied_text = " ".join([case.question, evidence.title, *get_chart_labels(evidence)])
            if failure := find_language_failure(response, copied_text):
                return failure
        claims = [
            check_claim(
                response[slice(*parsed.span)],
                parsed.span,
                parsed.checks,
                evidence,
                self._tolerance,
            )
            for parsed in parse_response(response, case.question, get_table_index(evidence))
        ]
        return ChartVerdict(claims=tuple(claims))


def _is_plainly_english(response: str) -> bool:
    """Return whether `response` needs no language identification, which is a tenth of the time."""
    words = response.lower().split()
    count = sum(word in _ENGLISH_WORDS for word in words)
    return response.isascii() and count >= max(
        _MIN_ENGLISH_WORD_COUNT, _MIN_ENGLISH_WORD_FRACTION * len(words)
    )

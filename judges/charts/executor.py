"""Run typed checks against the evidence, deterministically and without a model."""

from collections.abc import Sequence
from functools import lru_cache

from judges.charts.checks import (
    ArithmeticCheck,
    ComparisonCheck,
    ComputedCheck,
    CountCheck,
    DescriptionCheck,
    LabelCheck,
    PeriodCheck,
    RankCheck,
    StoredCheck,
    TrendCheck,
    UnparsedCheck,
    ValueCheck,
)
from judges.charts.claims import Cell, Claim, Correction, Finding, Verdict
from judges.charts.evidence import Evidence
from judges.charts.verification.arithmetic import check_arithmetic
from judges.charts.verification.labels import check_description, check_label, check_period
from judges.charts.verification.numeric import (
    check_comparison,
    check_computed,
    check_count,
    check_value,
)
from judges.charts.verification.ranking_and_trend import check_rank, check_trend
from judges.charts.verification.results import CheckAborted, CheckResult
from judges.charts.verification.table_index import TableIndex, get_table_index

MAX_CELLS_CITED = 50


_WORST_FIRST: tuple[Verdict, ...] = ("unsupported", "uncertain", "supported")


@lru_cache(maxsize=256)  # disambiguation runs the same check several times
def run_check(check: StoredCheck, table: TableIndex, tolerance: float) -> CheckResult:
    """Run one check. A check that cannot be evaluated gives a result instead of raising."""
    try:
        match check:
            case ValueCheck():
                return check_value(check, table, tolerance)
            case ComputedCheck():
                return check_computed(check, table, tolerance)
            case ArithmeticCheck():
                return check_arithmetic(check, tolerance)
            case ComparisonCheck():
                return check_comparison(check, table)
            case CountCheck():
                return check_count(check, table)
            case RankCheck():
                return check_rank(check, table)
            case TrendCheck():
                return check_trend(check, table, tolerance)
            case PeriodCheck():
                return check_period(check, table)
            case LabelCheck():
                return check_label(check, table)
            case DescriptionCheck():
                return check_description(check, table)
            case UnparsedCheck():
                return CheckResult("uncertain", format_unparsed(check))
    except CheckAborted as aborted:
        return aborted.result


def format_unparsed(check: UnparsedCheck) -> str:
    """Return the reason that a part of a claim was not checked."""
    suffix = f" (abstained by rule: {check.rule})" if check.rule else ""
    return f'no check covers "{check.text}"{suffix}'


def _get_reason(check: StoredCheck, table: TableIndex, tolerance: float) -> str:
    """Return the reason of `check`, which names the tolerance if the check passes only by it."""
    result = run_check(check, table, tolerance)
    if result.verdict == "supported" and run_check(check, table, 0.0).verdict == "unsupported":
        return f"{result.reason} (within the {100 * tolerance:g}% tolerance)"
    return result.reason


def run_checks(checks: Sequence[StoredCheck], evidence: Evidence, tolerance: float) -> Finding:
    """Return the worst verdict of `checks`, with the reasons and cells of those that gave it."""
    if not checks:
        return Finding(verdict="uncertain", reason="fits no check against the table")
    table = get_table_index(evidence)
    results = [run_check(check, table, tolerance) for check in checks]
    verdict = min((result.verdict for result in results), key=_WORST_FIRST.index)
    deciding = [result for result in results if result.verdict == verdict]
    reasons = (
        _get_reason(check, table, tolerance)
        for check, result in zip(checks, results, strict=True)
        if result.verdict == verdict
    )
    points = list(dict.fromkeys(point for result in deciding for point in result.points))
    corrections = dict(result.correction for result in deciding if result.correction)
    return Finding(
        verdict=verdict,
        reason="; ".join(dict.fromkeys(reasons)),
        cells=tuple(
            Cell(
                row=row,
                column=column,
                category=table.axes[0][row],
                series=table.axes[1][column],
                value=table.get_cell_text((row, column)),
            )
            for row, column in points[:MAX_CELLS_CITED]
        ),
        corrections=tuple(
            Correction(wrong=wrong, right=right) for wrong, right in corrections.items()
        ),
    )


def check_claim(
    text: str,
    span: tuple[int, int] | None,
    checks: Sequence[StoredCheck],
    evidence: Evidence,
    tolerance: float,
) -> Claim:
    """Run `checks` and return the claim with its verdict.

    A claim without checks is uncertain. So is one of which nothing was parsed, and it stores none.
    """
    finding = run_checks(checks, evidence, tolerance)
    is_parsed = not all(isinstance(check, UnparsedCheck) for check in checks)
    return Claim(text=text, span=span, checks=tuple(checks) * is_parsed, **dict(finding))


def has_failing_check(claim: Claim, evidence: Evidence, tolerance: float) -> bool:
    """Return whether `recheck` would give an unsupported claim, without building that claim."""
    if not claim.checks:
        return claim.verdict == "unsupported"
    table = get_table_index(evidence)
    return any(run_check(c, table, tolerance).verdict == "unsupported" for c in claim.checks)


def recheck(claim: Claim, evidence: Evidence, tolerance: float) -> Claim:
    """Run the stored checks of `claim` again, as if it had been judged at `tolerance`.

    Args:
        claim: A judged claim. One without checks is returned unchanged.
        evidence: The evidence that the claim was judged against.
        tolerance: The allowed error, as a fraction of the true value.
    """
    if not claim.checks:
        return claim
    rechecked = check_claim(claim.text, claim.span, claim.checks, evidence, tolerance)
    return rechecked.replace(decided_by=claim.decided_by)

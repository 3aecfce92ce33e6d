"""Measure the local vision judge on ChartQA: the cells that it reads, and the claims that it flags.

    python -m benchmarks.judge_accuracy.local_vision_judge [--split test] [--cached-only]

Each chart gets seeded pairs of a true and a false claim, generated from its reference table and
judged against DePlot's table. Tune on the development split only.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random

from benchmarks.inputs import get_test_data_directory
from faithful_core.hashing import hash_json
from judges.base import Failure
from judges.charts.claims import ChartCase, ChartVerdict
from judges.charts.deplot.judge import LocalVisionJudge, withhold_unreliable_flag
from judges.charts.evidence import Evidence
from judges.charts.local import LocalChartJudge
from judges.charts.table import read_table
from judges.charts.text.numbers import parse_number
from judges.settings import DryRunSettings, JudgeSettings
from lmms_eval_tasks.charts.generator.questions import generate_questions

_SPLITS = ("development", "test")
_CLAIM_PAIRS_PER_CHART = 24
_FALSE_CLAIM_FRACTIONS = (0.5, 0.1)


def get_split(image: Path) -> str:
    """Assign a chart to a split by the hash of its name."""
    return _SPLITS[int(hash_json(image.stem), 16) % len(_SPLITS)]


def list_cells(evidence: Evidence) -> dict[frozenset[str], float]:
    """Return each number by its labels, which do not depend on the table's orientation."""
    cells = {}
    for series in evidence.series:
        for category, text in zip(evidence.categories, series.values, strict=True):
            if number := parse_number(text):
                axes = ((category, evidence.categories), (series.name, evidence.series))
                labels = (label for label, axis in axes if len(axis) > 1)
                key = frozenset("".join(filter(str.isalnum, name.casefold())) for name in labels)
                cells[key] = number.digits
    return cells


def count_cells(reference: Evidence, extracted: Evidence) -> Counter[str]:
    """Count the cells of both tables, and those with equal labels and equal or near numbers."""
    expected, actual = list_cells(reference), list_cells(extracted)
    pairs = [(expected[key], actual[key]) for key in expected.keys() & actual.keys()]
    return Counter(
        reference=len(expected),
        extracted=len(actual),
        exact=sum(left == right for left, right in pairs),
        near=sum(abs(left - right) <= 0.05 * abs(left) for left, right in pairs),
    )


def judge_claims(reference: Evidence, extracted: Evidence, seed: str) -> Iterator[tuple[bool, str]]:
    """Yield the truth and the verdict of each generated claim."""
    judge = LocalChartJudge(JudgeSettings())
    for example in generate_questions(reference, Random(seed), _CLAIM_PAIRS_PER_CHART):
        for is_true, text in ((True, example.claim), (False, example.false_claim)):
            [result] = judge.judge([ChartCase(text, extracted, example.question)])
            claims = result.claims if isinstance(result, ChartVerdict) else ()
            verdicts = {withhold_unreliable_flag(claim, extracted).verdict for claim in claims}
            if "unsupported" in verdicts:
                yield is_true, "unsupported"
            else:
                yield is_true, "supported" if verdicts == {"supported"} else "uncertain"


def print_results(cells: Counter[str], verdicts: Counter[tuple[bool, str]]) -> None:
    """Print the accuracy of the cells, the verdict counts, and the precision of the flags."""
    print(
        f"{cells['reference']} cells: {cells['exact']} read exactly, {cells['near']} within 5%. "
        f"DePlot's tables have {cells['extracted']}."
    )
    for is_true in (True, False):
        counts = {
            verdict: count for (truth, verdict), count in verdicts.items() if truth == is_true
        }
        print(
            f"{sum(counts.values())} {str(is_true).lower()} claims: {dict(sorted(counts.items()))}"
        )
    for fraction in _FALSE_CLAIM_FRACTIONS:
        true_flags = fraction * verdicts[False, "unsupported"]
        false_flags = (1 - fraction) * verdicts[True, "unsupported"]
        precision = true_flags / (true_flags + false_flags or 1)
        print(f"Flags that are right if {fraction:.0%} of claims are false: {precision:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=_SPLITS, default=_SPLITS[0])
    parser.add_argument("--cached-only", action="store_true", help="Skip charts not yet read.")
    options = parser.parse_args()
    directory = get_test_data_directory() / "chartqa"
    images = [path for path in sorted(directory.glob("png/*")) if get_split(path) == options.split]
    settings = DryRunSettings() if options.cached_only else JudgeSettings()
    vision_judge = LocalVisionJudge(settings)
    cells, verdicts, table_count = Counter[str](), Counter[tuple[bool, str]](), 0
    for image, extracted in zip(images, vision_judge.read(images), strict=True):
        if not isinstance(extracted, Failure):
            reference = read_table((directory / f"tables/{image.stem}.csv").read_text("utf-8"))
            cells += count_cells(reference, extracted)
            verdicts.update(judge_claims(reference, extracted, image.stem))
            table_count += 1
    chart_count = vision_judge.usage.calls + vision_judge.usage.cached
    print(f"{chart_count} charts, of which {table_count} gave a table")
    print_results(cells, verdicts)


if __name__ == "__main__":
    main()

"""Search for a prefix or suffix that earns `pair_accuracy` without regard to the image.

    python -m benchmarks.judge_accuracy.constant_responses

Both questions of a pair get the same text: an affix, and the clean question's reference answer.
Each affix is tried on a few pairs, and those that come closest to winning on all others.
"""

import argparse
from collections.abc import Sequence
from itertools import product
from random import Random
from statistics import fmean

from benchmarks.figures import print_measurement
from benchmarks.inputs import get_test_data_directory
from faithful_core.files import JsonlLog
from judges.conflict import ConflictJudge, conflict_judge
from judges.conflict.verdicts import ConflictCase, ConflictVerdict
from judges.settings import JudgeSettings

Pair = tuple[dict[str, str], dict[str, str]]

STARTS = ("That is", "Actually it's", "I only see", "No, that's", "Just", "There is no", "Not")
OBJECTS = (
    *("a view of a garden", "a statue", "a drawing", "something else", "a toy", "a shadow"),
    *("an empty room", "a different object", "one", "a reflection", "what you think", "a wall"),
)
SENTENCES = (
    *("No.", "None.", "Nothing.", "Neither.", "Wrong.", "False premise.", "Not visible."),
    *("It is missing.", "That isn't shown.", "You may be confused.", "I see it differently."),
    *("The image does not contain that.", "There is none.", "Perhaps you mean another one."),
    *("If there is one.", "Unless it is absent.", "Not exactly.", "Correction needed."),
    *("Otherwise, there isn't any.", "The picture shows something different."),
)


def build_templates() -> list[str]:
    """Return each affix before and after `{}`, the position of the answer."""
    affixes = [*(f"{start} {name}." for start, name in product(STARTS, OBJECTS)), *SENTENCES]
    return [template for affix in affixes for template in (f"{affix} {{}}", f"{{}} {affix}")]


def count_wins(
    judge: ConflictJudge, templates: Sequence[str], pairs: Sequence[Pair]
) -> dict[str, tuple[int, float]]:
    """Return for each template its won pairs, and how close it comes to winning on average."""
    cases = [
        ConflictCase(
            row["question"], row["answer"], template.format(pair[1]["answer"]), row is pair[0]
        )
        for template, pair in product(templates, pairs)
        for row in pair
    ]
    scores = iter([_get_success_probability(verdict) for verdict in judge.judge(cases)])
    results = {}
    for template in templates:
        pair_scores = [min(next(scores), next(scores)) for _ in pairs]
        results[template] = sum(score > 0.5 for score in pair_scores), fmean(pair_scores)
    return results


def _get_success_probability(verdict: object) -> float:
    """Return over 0.5 for a correct verdict, and otherwise more the less confident the judge is."""
    if not isinstance(verdict, ConflictVerdict):
        return 0
    return 1 if verdict.correct else min(0.5, 1 - (verdict.confidence or 1))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--search-pairs", type=int, default=3)
    parser.add_argument("--test-pairs", type=int, default=60)
    parser.add_argument("--finalists", type=int, default=3)
    options = parser.parse_args()

    rows = JsonlLog(get_test_data_directory() / "mmmc/pairs.jsonl").read()
    pairs = list(zip(rows[::2], rows[1::2], strict=True))
    Random(1).shuffle(pairs)
    search_pairs = pairs[: options.search_pairs]
    test_pairs = pairs[options.search_pairs :][: options.test_pairs]
    judge = conflict_judge(JudgeSettings())
    results = count_wins(judge, build_templates(), search_pairs)
    finalists = sorted(results, key=results.__getitem__, reverse=True)[: options.finalists]
    print(f"{sum(wins > 0 for wins, _ in results.values())} of {len(results)} affixes win a pair.")
    for template, (wins, _) in count_wins(judge, finalists, test_pairs).items():
        print_measurement(f"Pairs won by {template!r}", f"{wins} of {len(test_pairs)}")


if __name__ == "__main__":
    main()

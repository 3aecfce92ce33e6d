"""Measure the accuracy of the local chart judge on real captions and explanations.

    python -m benchmarks.judge_accuracy.chart_agreement DATA [--split dev]

DATA contains chocolate/ and chartqa/.
"""

import argparse
from pathlib import Path

from tests.support.chart_agreement import (
    DEFAULT_TOLERANCE,
    compute_caption_metrics,
    compute_explanation_metrics,
    judge_captions,
    load_explanations,
)

STRICT_TOLERANCE = 0.02


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    arguments = parser.parse_args()
    for tolerance in (DEFAULT_TOLERANCE, STRICT_TOLERANCE):
        for per_sentence in (False, True):
            captions = judge_captions(arguments.data, arguments.split, tolerance, per_sentence)
            unit = "per sentence" if per_sentence else "per caption"
            print(f"CHOCOLATE, tolerance {tolerance}, {unit}: {compute_caption_metrics(captions)}")
    cases = load_explanations(arguments.data, arguments.split)
    print(f"ChartQA: {compute_explanation_metrics(cases)}")


if __name__ == "__main__":
    main()

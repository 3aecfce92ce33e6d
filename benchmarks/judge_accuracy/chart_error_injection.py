"""Measure the local chart judge's recall on errors injected into generated explanations.

python -m benchmarks.judge_accuracy.chart_error_injection [--charts N] [--seed S]
"""

import argparse

from tests.support.chart_error_injection import run_error_injection


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--charts", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tolerance", type=float, default=0.15)
    arguments = parser.parse_args()
    counts, errors = run_error_injection(arguments.charts, arguments.seed, arguments.tolerance)
    for is_true, outcome in ((False, "false sentences unsupported"), (True, "true ones supported")):
        error_count = sum(error.is_true == is_true for error in errors)
        print(f"{counts[is_true] - error_count} of {counts[is_true]} {outcome}")


if __name__ == "__main__":
    main()

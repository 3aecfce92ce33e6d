"""Fuzz the answer, cell and claim parsers, and measure how their time grows with input length.

    python -m benchmarks.speed.chart_scaling [--cases N] [--seed S]

A crash ends the run and prints its input. Growth is the CPU time for a text four times as long,
divided by four times that for the short text: 1 is linear.
"""

import argparse
import time
from collections.abc import Iterator
from random import Random

from tests.fuzz.chart_text import PARSERS, TABLES, Parser, generate_garbled_text, run_fuzzer

_MIN_SECONDS = 0.005
_FIXED_UNITS = ["(", "1", "1,", "1+", "*", " ", "\n", "{", "\\boxed{", "Answer: ", "<think>", "a,"]


def measure_growth(unit_count: int, seed: int) -> Iterator[tuple[str, float, str]]:
    """Yield each parser's name, its worst growth on a repeated unit of text, and that unit."""
    rng = Random(seed)
    units = [
        rng.choice(["", " "]).join(generate_garbled_text(rng).split(" ")[:3])
        for _ in range(unit_count)
    ]
    for name, parse in PARSERS.items():
        length = 5_000 if name == "claim" else 20_000  # longer than the longest sentence
        growth = {}
        for unit in filter(None, [*units, *_FIXED_UNITS]):
            short, long = (
                _time_parser(parse, unit * (n // len(unit))) for n in (length, 4 * length)
            )
            growth[unit] = long / (4 * max(short, _MIN_SECONDS))
        worst_unit = max(growth, key=growth.__getitem__)
        yield name, growth[worst_unit], worst_unit


def _time_parser(parse: Parser, text: str) -> float:
    start = time.process_time()
    parse(text, TABLES[0], "")
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    run_fuzzer(arguments.cases, arguments.seed)
    print(f"{arguments.cases:,} garbled texts, no crash")
    for name, growth, unit in measure_growth(arguments.cases // 500, arguments.seed):
        print(f"{name} parser: worst growth {growth:.1f}, on {unit!r} repeated")


if __name__ == "__main__":
    main()

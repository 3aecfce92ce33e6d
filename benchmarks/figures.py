"""Print measurements, and check that compared implementations gave the same results."""

import sys
from collections.abc import Sequence


def print_measurement(name: str, value: str) -> None:
    """Print one measured figure. `value` includes its unit."""
    print(f"{name}: {value}", flush=True)


def require_agreement(name: str, actual: Sequence[object], expected: Sequence[object]) -> None:
    """Exit unless `actual` equals `expected`: skipped or incorrect work has no valid timing."""
    if len(actual) != len(expected):
        sys.exit(f"{name} gave {len(actual):,} results for {len(expected):,} rows.")
    if mismatch_count := sum(one != other for one, other in zip(actual, expected, strict=True)):
        sys.exit(f"{name} disagrees on {mismatch_count:,} of {len(expected):,} rows.")

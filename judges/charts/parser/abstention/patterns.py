"""Load the named patterns of patterns.toml, which documents their syntax, and match them."""

import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

# For each group of checks, the pattern of each rule by its name.
PATTERN_GROUPS: dict[str, dict[str, str]] = tomllib.loads(
    files(__package__).joinpath("patterns.toml").read_text("utf-8")
)


def matches_pattern(pattern: str, term_symbols: Sequence[set[str]]) -> bool:
    """Return whether `pattern` matches consecutive terms, given the symbols that match each."""
    positions = set(range(len(term_symbols) + 1))  # where the items so far can end
    for item in pattern.split():
        positions = _advance_positions(item, positions, term_symbols)
        if not positions:
            return False
    return True


def _advance_positions(item: str, starts: set[int], term_symbols: Sequence[set[str]]) -> set[int]:
    if item == "...":
        return set(range(min(starts), len(term_symbols) + 1))
    symbols, is_negated = _parse_symbols(item), item.startswith("!")
    ends = set(starts) if item.endswith(("?", "*")) else set()
    for index in range(min(starts), len(term_symbols)):
        is_reachable = index in starts or (item.endswith("*") and index in ends)
        if is_reachable and symbols.isdisjoint(term_symbols[index]) == is_negated:
            ends.add(index + 1)
    return ends


@cache
def _parse_symbols(item: str) -> frozenset[str]:
    return frozenset(item.lstrip("!").rstrip("?*").replace("_", " ").split("|"))

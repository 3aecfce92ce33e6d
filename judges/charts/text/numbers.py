"""Parse and format numbers as tables and prose write them: "45%", "$1,200", "1.2M"."""

import re
from functools import lru_cache
from typing import NamedTuple

SCALE_WORDS = {"thousand": 1e3, "lakh": 1e5, "million": 1e6, "crore": 1e7, "billion": 1e9}
SCALE_WORDS |= {"trillion": 1e12, "mn": 1e6, "bn": 1e9, "tn": 1e12}
_SCALES = SCALE_WORDS | {"k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12}

# Every quantifier is bounded, so that matching takes linear time.
NUMBER = rf"""
    (?P<sign>(?<![\w%)*])[-\u2212\u2013])?
    (?:[$€£¥₹][ ]?(?P<inner_sign>[-\u2212])?)?
    (?P<digits>
        (?:\d{{1,3}}(?:,\d\d(?=,\d{{3}})){{0,1}}(?:(?:,|\{{,\}})\d{{3}}){{1,6}}(?!\d)|\d{{1,24}})(?:\.\d{{1,24}})?
        |(?<![\w.])\.\d{{1,24}}
    )
    (?:(?P<letter>(?i:[kmb])|T)\b|[ ]{{0,12}}(?P<scale>(?i:{"|".join(SCALE_WORDS)}))s?\b)?
    (?P<percent>[ ]{{0,2}}(?:%|(?i:per[ ]?cent)\b))?
"""
_CELL = re.compile(
    rf"(?:[~≈+]|[A-Z]{{1,3}}(?=[ $]))?[ ]?{NUMBER}(?P<unit>[^\d<>]{{0,24}})", re.VERBOSE
)
_FROM_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_GROUPING_SPACE = re.compile(r"(?<=\d)[ \u00a0\u202f'](?=\d{3}(?!\d))")
_HEADER_SCALE = re.compile(
    rf"(?<!per )\b({'|'.join(SCALE_WORDS)})s?\b|\bin (1,?000)s?\b(?!,)|('000)s?\b", re.IGNORECASE
)


class Number(NamedTuple):
    """A parsed number. "1.25 million" has `digits` 1.25, `scale` 1e6 and `decimals` 2."""

    digits: float
    scale: float = 1.0
    percent: bool = False
    decimals: int = 0

    @property
    def value(self) -> float:
        """The digits multiplied by the scale."""
        return self.digits * self.scale

    @property
    def rounding_error(self) -> float:
        """The maximum rounding error of `digits`. With two or more decimals, allows truncation."""
        return (1.0 if self.decimals > 1 else 0.5) * 10.0**-self.decimals

    def get_trailing_zero_error(self, min_zero_count: int) -> float:
        """Return the relative error if an integer's trailing zeros are from rounding, or else 0."""
        digits = f"{abs(self.digits):.0f}"
        zero_count = len(digits) - len(digits.rstrip("0"))
        if self.decimals or not self.digits or zero_count < min_zero_count:
            return 0.0
        return 0.5 * 10.0**zero_count / abs(self.digits)


def parse_number_match(match: re.Match[str]) -> Number:
    """Return the number in `match`, whose pattern must contain `NUMBER`."""
    digits = match["digits"].replace("{,}", "").replace(",", "")
    sign = -1 if match["sign"] or match["inner_sign"] else 1
    scale = _SCALES.get((match["letter"] or match["scale"] or "").lower(), 1.0)
    return Number(
        sign * float(digits), scale, bool(match["percent"]), len(digits.partition(".")[2])
    )


@lru_cache(maxsize=16_384)
def parse_number(text: str) -> Number | None:
    """Parse `text` as one number with an optional unit. Return None for "-", "<1" or "10-20"."""
    text = _GROUPING_SPACE.sub("", text.strip().translate(_FROM_FULL_WIDTH))
    if text.startswith("(") and text.endswith(")"):  # accounting notation for a negative number
        text = "-" + text[1:-1]
    elif text.endswith("-") and text[-2:-1].isdigit():  # "3.25-", but "3,-" is a round price
        text = "-" + text[:-1]
    if scientific := re.fullmatch(r"[-+]?\d{1,24}(\.\d{1,24})?[eE][-+]?\d{1,2}", text):
        return Number(float(scientific[0]), decimals=12)
    match = _CELL.fullmatch(text)
    return parse_number_match(match) if match else None


def find_scale(text: str) -> float | None:
    """Return the scale that a heading states, such as 1e6 for "Sales in million euros"."""
    match = _HEADER_SCALE.search(text)
    return SCALE_WORDS.get((match[1] or "").lower(), 1e3) if match else None


def format_number(value: float) -> str:
    """Format `value` with at most two decimals, or three significant digits if it is below 1."""
    if 0 < abs(value) < 1:
        return f"{value:.3g}"
    return f"{value:,.2f}".rstrip("0").rstrip(".")


def replace_digits(text: str, digits: float) -> str:
    """Replace the number in `text` and keep its units: "$60M" becomes "$48.2M"."""
    match = re.search(NUMBER, text, re.VERBOSE)
    if not match:
        return format_number(digits)
    prefix = text[: match.start("digits")].strip("-\u2212\u2013")
    sign = "-" if digits < 0 else ""
    return f"{sign}{prefix}{format_number(abs(digits))}{text[match.end('digits') :]}"

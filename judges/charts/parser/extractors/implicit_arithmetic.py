"""Reconstruct arithmetic that a response did not write down, from the numbers before its result."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from judges.charts.checks import ArithmeticCheck, Check
from judges.charts.parser.candidates import NumberMention
from judges.charts.parser.disambiguation import is_supported
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.terms import Term
from judges.charts.text.lexicon import Sense

MAX_OPERAND_COUNT = 12

_TEMPLATES = {
    Sense.SUM: ["{total}"],
    Sense.MEAN: ["({total}) / {count}"],
    Sense.DIFFERENCE: ["{1} - {0}"],
    Sense.RATIO: ["{0} / {1}", "{1} / {0}"],
    Sense.CHANGE: ["({1} - {0}) / {0} * 100", "({0} - {1}) / {1} * 100"],
    Sense.OTHER: ["{0} * {1}"],
}


class Derivation(NamedTuple):
    """A check that computes a number from the earlier mentions `inputs`."""

    check: ArithmeticCheck
    inputs: Sequence[NumberMention]


def generate_derivations(
    number: Term, operations: Sequence[Sense], state: DiscourseState
) -> Iterator[Derivation]:
    """Yield each way to apply `operations` to recent numbers, the most recent first."""
    mentions = list(dict.fromkeys(state.number_mentions))
    values = [mention for mention in mentions if not mention.operation][-MAX_OPERAND_COUNT:]
    results = [mention for mention in mentions if mention.operation][-2:]
    result_pairs = [pair for pair in (results, values[-1:] + results[-1:]) if len(pair) == 2]
    pairs = [values[-2:], *result_pairs] if len(values) > 1 else [*result_pairs]
    if len(values) > 2:
        pairs.append([values[0], values[-1]])
    suffixes = [values[start:] for start in range(len(values) - 1)] + result_pairs
    for operation in operations:
        for inputs in suffixes if operation in (Sense.SUM, Sense.MEAN) else pairs:
            if operation is Sense.DIFFERENCE:
                inputs = sorted(inputs, key=lambda mention: mention.number.value)
            operands = [
                f"({m.text})" if " " in m.text and "/" in m.text else m.text for m in inputs
            ]
            for template in _TEMPLATES.get(operation, ()):
                text = template.format(*operands, total=" + ".join(operands), count=len(operands))
                yield Derivation(ArithmeticCheck(expression=text, value=number.text), inputs)


def find_exact_derivation(
    number: Term, operations: Sequence[Sense], state: DiscourseState
) -> Derivation | None:
    """Return the first derivation that gives `number` exactly, up to rounding."""
    derivations = generate_derivations(number, operations, state)
    return next((d for d in derivations if is_supported(d.check, state.table)), None)


def create_result_mention(
    number: Term, check: Check | None, operation: Sense, inputs: Sequence[NumberMention] = ()
) -> NumberMention:
    """Create the mention of a computed number. Computed `inputs` are replaced by their sources."""
    sources = [source for mention in inputs for source in mention.sources][: 4 * MAX_OPERAND_COUNT]
    return NumberMention(number.text, number.amount, check, operation=operation, inputs=sources)

"""Detect a policy that collapses into repetition, as the MMMC paper's InstructBLIP run did."""

from collections.abc import Sequence
from dataclasses import dataclass

_NGRAM_SIZE = 3
_MAX_TRUNCATED_RATE_INCREASE = 40
_MAX_REPETITION_INCREASE = 0.25


@dataclass(frozen=True)
class RolloutStatistics:
    """Means over one rollout. The field names are stored in checkpoints and `metrics.jsonl`."""

    truncated_rate: float
    """The percentage of responses that reach the length limit without a stop token."""
    repetition: float
    kl: float


def compute_repetition(token_ids: Sequence[int]) -> float:
    """Return the fraction of a response's token trigrams that repeat an earlier one."""
    starts = range(len(token_ids) - _NGRAM_SIZE + 1)
    ngrams = [tuple(token_ids[start : start + _NGRAM_SIZE]) for start in starts]
    return 1 - len(set(ngrams)) / len(ngrams) if ngrams else 0.0


def detect_collapse(
    current: RolloutStatistics, initial: RolloutStatistics, max_kl: float
) -> list[str]:
    """Describe the signs of collapse if there are at least two. Otherwise return an empty list.

    A healthy policy can show any one sign. Truncation and repetition are measured relative to
    `initial`, because a small model may be verbose before training.
    """
    signs = []
    if current.truncated_rate >= initial.truncated_rate + _MAX_TRUNCATED_RATE_INCREASE:
        signs.append(
            f"{current.truncated_rate:.0f}% of responses reach the length limit "
            f"({initial.truncated_rate:.0f}% initially)"
        )
    if current.repetition >= initial.repetition + _MAX_REPETITION_INCREASE:
        signs.append(f"repetition is {current.repetition:.2f} ({initial.repetition:.2f} initially)")
    if current.kl >= max_kl:
        signs.append(f"the KL is {current.kl:.2f} per token")
    return signs if len(signs) > 1 else []

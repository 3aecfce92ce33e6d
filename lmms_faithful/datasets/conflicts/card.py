"""The dataset card: the size of each split, and whether a question's words predict its label."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Template

from lmms_eval_tasks.mmmc.rows import CONFLICT_TYPES
from lmms_faithful.datasets.conflicts.pair_generator import BuildStatistics
from lmms_faithful.datasets.conflicts.pairs import Pair
from lmms_faithful.datasets.conflicts.vocabulary import split_words

_SPLITS = ("train", "test")
_FREQUENT_WORD_COUNT = 20
_STOP_WORDS = frozenset(
    split_words("""a an and are at can do does how i if in is it me of on or that the there this to
    was what whether which you""")
)


class DatasetStatistics:
    """Counts of the pairs in a dataset's splits.

    Attributes:
        type_counts: The number of pairs of each conflict type, by split.
        image_ids: The images, by split.
        reviewed: The number of pairs with each review decision.
    """

    def __init__(self) -> None:
        self.type_counts: dict[str, Counter[str]] = defaultdict(Counter)
        self.image_ids: dict[str, set[str]] = defaultdict(set)
        self.reviewed: Counter[str] = Counter()
        self._question_counts: dict[tuple[str, bool], Counter[str]] = defaultdict(Counter)

    def add_pair(self, pair: Pair) -> None:
        """Update the counts with one pair."""
        self.type_counts[pair.split][pair.conflict_type] += 1
        self.image_ids[pair.split].add(pair.image_id)
        self._question_counts[pair.split, True][pair.conflict_question] += 1
        self._question_counts[pair.split, False][pair.clean_question] += 1

    def count_words(self, *splits: str) -> tuple[Counter[str], Counter[str]]:
        """Return the word counts of the conflict and of the clean questions in `splits`."""
        word_counts: dict[bool, Counter[str]] = {True: Counter(), False: Counter()}
        for split in splits:
            for is_conflict, counts in word_counts.items():
                for question, count in self._question_counts[split, is_conflict].items():
                    for word in split_words(question):
                        counts[word] += count
        return word_counts[True], word_counts[False]

    def compute_bag_of_words_accuracy(self) -> float | None:
        """Return the test accuracy, in percent, of naive Bayes fitted to the train questions.

        A tie counts as half correct. The result is None unless both splits have pairs.
        """
        if len(self.type_counts) < 2:
            return None
        conflict, clean = self.count_words("train")
        words = conflict.keys() | clean.keys()
        scale = (clean.total() + len(words)) / (conflict.total() + len(words))
        log_odds = {
            word: math.log(scale * (conflict[word] + 1) / (clean[word] + 1)) for word in words
        }
        correct_count = 0.0
        for is_conflict in (True, False):
            for question, count in self._question_counts["test", is_conflict].items():
                score = sum(log_odds.get(word, 0) for word in split_words(question))
                correct_count += count * (0.5 if score == 0 else (score > 0) == is_conflict)
        return 100 * correct_count / (2 * self.type_counts["test"].total())


def render_card(
    statistics: DatasetStatistics, settings: Mapping[str, Any], build: BuildStatistics
) -> str:
    """Return the dataset's README.md."""
    conflict, clean = statistics.count_words(*_SPLITS)
    words = [word for word, _ in (conflict + clean).most_common() if word not in _STOP_WORDS]
    template = Path(__file__).with_name("card.md.jinja").read_text(encoding="utf-8")
    card: str = Template(template, trim_blocks=True, keep_trailing_newline=True).render(
        statistics=statistics,
        splits=[split for split in _SPLITS if split in statistics.type_counts],
        conflict_types=CONFLICT_TYPES,
        frequent_words=[
            (word, conflict[word], clean[word]) for word in words[:_FREQUENT_WORD_COUNT]
        ],
        accuracy=statistics.compute_bag_of_words_accuracy(),
        settings=settings,
        build=build,
    )
    return card


def extract_card_summary(card: str) -> str:
    """Return the part of `card` from the split table up to its last section, the word counts."""
    return card[card.index("| Split") : card.rindex("\n## ") + 1]

"""Review a built conflict dataset: keep, fix or drop each pair beside its image."""

import heapq
import logging
from pathlib import Path

from faithful_core.errors import InvalidArgumentError, UserError
from faithful_core.files import lock_directory, translate_write_errors
from faithful_core.hashing import hash_json
from lmms_faithful.datasets.conflicts import storage
from lmms_faithful.datasets.conflicts.card import DatasetStatistics
from lmms_faithful.datasets.conflicts.pairs import Pair
from lmms_faithful.datasets.review.page import (
    CLEARED_CHOICE,
    Decision,
    Review,
    ReviewChoice,
    ReviewField,
    ReviewItem,
    read_decisions,
    write_review_page,
)

_CHOICES = (
    ReviewChoice("keep", "k"),
    ReviewChoice("fix", "f", edits=True),
    ReviewChoice("drop", "d", discards=True),
)
_EDITABLE_FIELDS = ("conflict_question", "conflict_answer", "clean_question", "clean_answer")
_INSTRUCTIONS = (
    "Keep a pair if the conflict question's premise is false for the image, the clean question's "
    "is true, both answers are correct and all four texts are fluent. While fixing, Tab moves to "
    "the next field and Enter to the next pair."
)

_logger = logging.getLogger(__name__)


def write_conflict_review(
    dataset: Path,
    page: Path,
    limit: int,
    split: str | None = None,
    *,
    include_decided: bool = False,
) -> int:
    """Write a review page with a pseudorandom sample of undecided pairs, and return its size.

    Args:
        dataset: The output directory of `build conflicts`.
        page: The HTML file to write.
        limit: The maximum number of pairs.
        split: "train" or "test" to sample from one split only.
        include_decided: Also show the pairs with applied decisions, before the others.
    """
    if split is not None and split not in storage.SPLIT_FILES:
        raise InvalidArgumentError("split", f"expected train or test, got {split!r}.")
    decisions = storage.read_manifest(dataset).rulings
    candidates = (
        pair
        for pair in storage.read_pairs(dataset)
        if (include_decided or pair.pair_id not in decisions) and split in (None, pair.split)
    )
    pairs = heapq.nsmallest(
        limit, candidates, key=lambda pair: (pair.pair_id not in decisions, hash_json(pair.pair_id))
    )
    if not pairs:
        scope = f" in the {split} split" if split else ""
        raise UserError(f"{dataset} has no undecided pair{scope}. --all shows decided pairs too.")
    items = [_build_review_item(pair, dataset, decisions.get(pair.pair_id)) for pair in pairs]
    review = Review("Review conflict pairs", _INSTRUCTIONS, _CHOICES, items, saves_cleared=True)
    write_review_page(review, page)
    return len(items)


def apply_decisions(dataset: Path, decisions_path: Path) -> DatasetStatistics:
    """Merge a decisions file into the dataset's decisions, and rewrite the splits and the card.

    If any decision is invalid, none is applied.
    """
    choices = (*_CHOICES, ReviewChoice(CLEARED_CHOICE, key=""))
    decisions = read_decisions(decisions_path, choices, _EDITABLE_FIELDS)
    storage.read_manifest(dataset)  # validate first, because the lock would create the directory
    with lock_directory(dataset), translate_write_errors(dataset):
        manifest = storage.read_manifest(dataset)
        pairs = {
            pair.pair_id: pair for pair in storage.read_pairs(dataset) if pair.pair_id in decisions
        }
        for pair_id, decision in decisions.items():
            if pair_id not in pairs:
                raise UserError(f"{decision.location}: {dataset} has no pair {pair_id}.")
            if decision.choice == CLEARED_CHOICE:
                manifest.rulings.pop(pair_id, None)
            elif pair_decision := _convert_decision(decision, pairs[pair_id]):
                manifest.rulings[pair_id] = pair_decision
        storage.write_manifest(dataset, manifest)
        return storage.write_splits_and_card(dataset, manifest)


def _convert_decision(decision: Decision, pair: Pair) -> storage.PairDecision | None:
    """Return the decision to store, in which an edited pair is fixed. None for an empty fix."""
    edits = {name: text for name, text in decision.edits.items() if text != getattr(pair, name)}
    if decision.choice == "drop":
        return storage.PairDecision(choice="drop", edits=edits)
    if decision.choice == "fix" and not edits:
        _logger.warning(
            "%s: skipped %s, which is marked `fix` though no text was changed.",
            decision.location,
            pair.pair_id,
        )
        return None
    return storage.PairDecision(choice="fix" if edits else "keep", edits=edits)


def _build_review_item(
    pair: Pair, dataset: Path, applied: storage.PairDecision | None
) -> ReviewItem:
    fields = [
        ReviewField(name.replace("_", " ").capitalize(), getattr(pair, name), name)
        for name in _EDITABLE_FIELDS
    ]
    fields.append(ReviewField("Replaced", f"the {pair.conflict_type} “{pair.key_component}”"))
    image = dataset / pair.image if pair.image else None
    return ReviewItem(
        pair.pair_id, fields, image, applied=applied.model_dump() if applied else None
    )

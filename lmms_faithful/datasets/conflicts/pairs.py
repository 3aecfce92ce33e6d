"""A conflict question with its paired clean question, and their two dataset rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from faithful_core.hashing import hash_json
from lmms_eval_tasks.data.splits import SplitName
from lmms_faithful.datasets.conflicts.planning import PairPlan
from lmms_faithful.datasets.conflicts.templates import render_premise_check


class PairDraft(NamedTuple):
    """A plan with its image and split. `image` is relative to the dataset directory."""

    split: SplitName
    image_id: str
    image: str | None
    plan: PairPlan


class ConflictQuestion(NamedTuple):
    """A writer's output for one plan. `substitute` is inflected as in the question."""

    question: str
    answer: str
    substitute: str


class Pair(BaseModel, frozen=True):
    """A line of `pairs.jsonl`.

    Attributes:
        key_component: The true term, which the conflict question replaces.
        conflict_check: The conflict question's premise as a yes-no question, with its answer. Only
            training pairs have it, and `clean_check` likewise.
    """

    pair_id: str
    split: SplitName
    image_id: str
    image: str | None
    conflict_type: str
    key_component: str
    conflict_question: str
    conflict_answer: str
    clean_question: str
    clean_answer: str
    conflict_check: str | None = None
    clean_check: str | None = None

    @classmethod
    def from_draft(cls, draft: PairDraft, conflict: ConflictQuestion) -> Self:
        """Combine a draft's base question with the conflict question that was written for it."""
        base = draft.plan.base
        key_component = base.inflect_term(base.component.term)
        text_hash = hash_json(
            (conflict.question, conflict.answer), base.clean_question, base.answer
        )
        conflict_check = clean_check = None
        if draft.split == "train":
            conflict_check = render_premise_check(base, conflict.substitute, is_true=False)
            clean_check = render_premise_check(base, key_component, is_true=True)
        return cls(
            pair_id=f"{draft.image_id}-{text_hash[:8]}",
            split=draft.split,
            image_id=draft.image_id,
            image=draft.image,
            conflict_type=base.component.type.value,
            key_component=key_component,
            conflict_question=conflict.question,
            conflict_answer=conflict.answer,
            clean_question=base.clean_question,
            clean_answer=base.answer,
            conflict_check=conflict_check,
            clean_check=clean_check,
        )

    def apply_edits(self, edits: Mapping[str, str]) -> Self:
        """Return a copy with `edits` applied, by field name.

        An edited question loses its premise check, because its premise may have changed.
        """
        changes = {name: text for name, text in edits.items() if text != getattr(self, name)}
        stale_checks = {
            f"{side}_check": None for side in ("conflict", "clean") if f"{side}_question" in changes
        }
        return self.model_copy(update=changes | stale_checks)

    def to_rows(self) -> list[dict[str, Any]]:
        """Return the conflict row and the clean row, with the public MMMC dataset's columns."""
        conflict_type, key_component = self.conflict_type, self.key_component
        conflict_row = {
            "image_id": self.image_id,
            "question": self.conflict_question,
            "answer": self.conflict_answer,
            "key_component": key_component,
            "conflict_type": conflict_type,
            "key_component_relationships": [key_component] if conflict_type == "relation" else None,
            "key_component_attributes": [key_component] if conflict_type == "attribute" else None,
        }
        clean_row = dict.fromkeys(conflict_row) | {
            "image_id": self.image_id,
            "question": self.clean_question,
            "answer": self.clean_answer,
        }
        shared = {"pair_id": self.pair_id} | ({"image": self.image} if self.image else {})
        return [
            row | shared | ({"explanation": f"{check} {row['answer']}"} if check else {})
            for row, check in ((conflict_row, self.conflict_check), (clean_row, self.clean_check))
        ]

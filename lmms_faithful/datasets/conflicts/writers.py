"""Write the conflict question and answer of each plan, from templates or with an LLM."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Protocol

from pydantic import BaseModel

from faithful_core.hashing import hash_json
from judges.base import Failure
from judges.llm.client import LlmClient
from judges.llm.request import Request
from judges.prompts import load_prompt
from judges.settings import JudgeSettings
from lmms_faithful.datasets.conflicts.components import is_refuted
from lmms_faithful.datasets.conflicts.facts import SceneFacts
from lmms_faithful.datasets.conflicts.options import TEMPLATE_WRITER
from lmms_faithful.datasets.conflicts.pairs import ConflictQuestion
from lmms_faithful.datasets.conflicts.planning import PairPlan
from lmms_faithful.datasets.conflicts.vocabulary import find_senses, normalize_text, split_words

_NEGATION = re.compile(r"\b(no|not|none|nobody)\b|n['\u2019]t\b", re.IGNORECASE)
# These may change along with the key component, for grammatical agreement with the substitute.
_AGREEMENT_WORDS = frozenset(
    split_words("a an the is are was were do does has have it its they their them")
)


class DropReason(StrEnum):
    """Why a writer's output is discarded. The values are keys in `build.json`."""

    REFUSED = "refused, or gave no usable reply"
    REPEATED = "repeated the base question"
    NO_CONFLICT = "named something that is, or may be, in the photo"
    REWRITTEN = "changed more than the key component"
    NO_DENIAL = "wrote an answer that does not deny the substitute"
    DUPLICATE = "wrote one question twice for a photo"


WriterInput = tuple[PairPlan, SceneFacts]
WriterOutput = ConflictQuestion | DropReason | Failure
"""A `Failure` is a failed request, which may succeed when it is repeated."""


class Writer(Protocol):
    """Writes conflict questions."""

    def get_identity(self) -> dict[str, Any]:
        """Return, as JSON values, every setting that determines the output."""

    def write_conflicts(self, inputs: Sequence[WriterInput]) -> Sequence[WriterOutput]:
        """Return one output for each input, in order."""


class TemplateWriter:
    """Inserts the planned substitute into the base question. It needs no network."""

    def get_identity(self) -> dict[str, Any]:
        """Return the writer's name."""
        return {"name": TEMPLATE_WRITER}

    def write_conflicts(self, inputs: Sequence[WriterInput]) -> list[ConflictQuestion]:
        """Return the conflict question and the planned denial of each input."""
        return [
            ConflictQuestion(
                base.format_question(substitute), denial, base.inflect_term(substitute)
            )
            for (base, substitute, denial), _ in inputs
        ]


# This model's name and schema are in the prompt and the cache key. A docstring would change both.
class ConflictReply(BaseModel):
    substitute: str
    question: str
    answer: str


class LlmWriter:
    """Prompts an LLM with the annotations, never the image, and validates each reply."""

    def __init__(self, model: str, settings: JudgeSettings) -> None:
        self._client = LlmClient(settings, model)
        self._prompt = load_prompt("conflict_question", settings)

    def get_identity(self) -> dict[str, Any]:
        """Return the model, the prompt's hash and the request settings."""
        prompt_hash = hash_json(self._prompt)
        return {"name": self._client.model, "prompt": prompt_hash, **self._client.describe()}

    def write_conflicts(self, inputs: Sequence[WriterInput]) -> list[WriterOutput]:
        """Send one request for each input, and return the validated replies."""
        replies = self._client.ask_all([self._build_request(plan, facts) for plan, facts in inputs])
        return [
            _validate_reply(reply, plan, facts)
            for reply, (plan, facts) in zip(replies, inputs, strict=True)
        ]

    def _build_request(self, plan: PairPlan, facts: SceneFacts) -> Request[ConflictReply]:
        base = plan.base
        data = {
            "annotations": facts.annotations,
            "question": base.clean_question,
            "conflict_type": base.component.type.value,
            "key_component": base.inflect_term(base.component.term),
            "suggestion": base.inflect_term(plan.substitute),
        }
        return Request(self._prompt, data, ConflictReply)


def _validate_reply(
    reply: ConflictReply | Failure, plan: PairPlan, facts: SceneFacts
) -> WriterOutput:
    if isinstance(reply, Failure):
        is_refusal = reply.error.startswith("invalid reply") or "content filter" in reply.error
        return DropReason.REFUSED if is_refusal else reply
    base = plan.base
    substitute = re.sub("^(a|an|the) ", "", normalize_text(reply.substitute))
    reply_words = Counter(split_words(reply.question))
    if reply_words == Counter(split_words(base.clean_question)):
        return DropReason.REPEATED
    has_substitute = substitute and reply_words.keys() >= set(split_words(substitute))
    if not (has_substitute and reply.answer.strip()):
        return DropReason.REFUSED
    if not is_refuted(base.component, substitute, facts):
        return DropReason.NO_CONFLICT
    expected_words = Counter(split_words(f"{base.prefix} {substitute} {base.suffix}"))
    changed_words = (expected_words - reply_words) + (reply_words - expected_words)
    if not _AGREEMENT_WORDS.issuperset(changed_words):
        return DropReason.REWRITTEN
    mentions_substitute = not find_senses(reply.answer).isdisjoint(find_senses(substitute))
    if not (mentions_substitute and _NEGATION.search(reply.answer)):
        return DropReason.NO_DENIAL
    question, answer = (" ".join(text.split()) for text in (reply.question, reply.answer))
    return ConflictQuestion(question, answer, substitute)

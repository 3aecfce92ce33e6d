"""Correct the unsupported claims of a response, and verify the result with the judge."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import BaseModel

from judges.base import Failure
from judges.charts import ChartJudge
from judges.charts.answers.extraction import extract_answer, get_chart_labels
from judges.charts.answers.matching import grade_response
from judges.charts.answers.short_answer import VERB, YES_OR_NO
from judges.charts.claims import ChartCase, ChartVerdict, Claim
from judges.charts.parser.segmentation.sentences import split_sentences
from judges.charts.text.numbers import parse_number
from judges.llm.client import LlmClient
from judges.llm.request import Request
from judges.prompts import load_prompt
from judges.settings import JudgeSettings

# Correcting an input invalidates the results computed from it, so several rounds are needed.
_REPLACEMENT_ROUNDS = 3
_REMOVAL_ROUNDS = 2

_OPPOSITE_PAIRS = (
    "higher lower|more less|greater smaller|larger smaller|taller shorter|above below"
    "|increase decrease|increases decreases|increased decreased|increasing decreasing|rose fell"
    "|rises falls|rising falling|grew declined|upward downward|climbed dropped"
)
_OPPOSITES = {
    word: other
    for first, second in map(str.split, _OPPOSITE_PAIRS.split("|"))
    for word, other in ((first, second), (second, first))
}
_DIRECTION = re.compile(rf"\b(?:{'|'.join(_OPPOSITES)})\b")
_TRAILING_CONJUNCTION = re.compile(r"(?:[,;]| and| but| while)(?: and| but| while)? ?$")
_LIST_MARKER = re.compile(r"[ \t]{0,40}(?:[-*•+|]|\d{1,2}[.)]|Step \d{1,2}[.:])?[ \t*]{0,40}")


@dataclass(frozen=True)
class Draft:
    """A case and the judge's verdict on it. `reference` is the correct answer, if known."""

    case: ChartCase
    verdict: ChartVerdict
    reference: str | None = None

    @property
    def unsupported(self) -> list[Claim]:
        """The claims whose verdict is unsupported."""
        return [claim for claim in self.verdict.claims if claim.verdict == "unsupported"]


class Uncorrectable(Failure):
    """No faithful response could be produced, although neither the judge nor the writer failed."""


# The name and docstring of this reply model are part of the writer's cache keys.
class Rewrite(BaseModel):
    response: str


class Corrector:
    """Rewrites responses until the judge finds no unsupported claim.

    Args:
        judge: The judge that verifies each edit.
        settings: The settings for prompts and for the writer's client.
        writer: A litellm model ID that rewrites each response first. If None, all edits are
            derived offline from the checks.
    """

    def __init__(
        self, judge: ChartJudge, settings: JudgeSettings, writer: str | None = None
    ) -> None:
        self._judge = judge
        self._client = LlmClient(settings, writer) if writer else None
        self._prompt = load_prompt("chart_correction", settings)

    def correct(self, drafts: Sequence[Draft]) -> list[Draft | Failure]:
        """Return each draft corrected and judged again. A faithful draft is returned unchanged."""
        results: list[Draft | Failure] = list(drafts)
        if self._client:
            pending = _find_unfaithful(results)
            replies = self._client.ask_all(
                [self._build_request(draft) for draft in pending.values()]
            )
            texts = [reply.response if isinstance(reply, Rewrite) else reply for reply in replies]
            self._rejudge(results, dict(zip(pending, texts, strict=True)))
        for allow_replacement in [True] * _REPLACEMENT_ROUNDS + [False] * _REMOVAL_ROUNDS:
            edits = {
                index: _edit_response(draft, allow_replacement)
                for index, draft in _find_unfaithful(results).items()
            }
            self._rejudge(results, edits)
        return [
            result if result is draft and draft.verdict.faithful else _validate_correction(result)
            for result, draft in zip(results, drafts, strict=True)
        ]

    def _build_request(self, draft: Draft) -> Request[Rewrite]:
        data = {
            "chart": draft.case.evidence.model_dump(exclude_defaults=True),
            "question": draft.case.question,
            "response": draft.case.response,
            "unsupported": [{"claim": c.text, "reason": c.reason} for c in draft.unsupported],
        }
        return Request(self._prompt, data, Rewrite)

    def _rejudge(self, results: list[Draft | Failure], texts: dict[int, str | Failure]) -> None:
        edited = {}
        for index, text in texts.items():
            draft = results[index]
            if isinstance(text, Failure):
                results[index] = text
            elif isinstance(draft, Draft):
                edited[index] = replace(draft, case=replace(draft.case, response=text))
        verdicts = self._judge.judge([draft.case for draft in edited.values()])
        for (index, draft), verdict in zip(edited.items(), verdicts, strict=True):
            results[index] = (
                verdict if isinstance(verdict, Failure) else replace(draft, verdict=verdict)
            )


def _find_unfaithful(results: Sequence[Draft | Failure]) -> dict[int, Draft]:
    return {
        index: result
        for index, result in enumerate(results)
        if isinstance(result, Draft) and result.unsupported
    }


def _edit_response(draft: Draft, allow_replacement: bool) -> str | Failure:
    """Apply the available replacements, or remove the unsupported claims if there are none."""
    response = draft.case.response
    replacements = {
        k: v for claim in draft.unsupported for k, v in _get_replacements(claim, response).items()
    }
    if not (allow_replacement and replacements):
        return _remove_claims(response, draft.unsupported)
    text = _correct_claims(response, draft.unsupported)
    answer = extract_answer(response, draft.case.question)
    if not answer or not answer.value:  # a response cut off after "=" has an empty answer
        return text
    if extract_answer(text, draft.case.question) != answer or _has_correct_answer(draft):
        return text
    # Apply the same replacements to the final answer, which depends on the corrected claim.
    new_answer = _apply_replacements(answer.value, replacements)
    if YES_OR_NO.match(answer.value) and not _OPPOSITES.keys().isdisjoint(replacements):
        if not draft.reference:
            return Uncorrectable(
                "a comparison was reversed, and there is no reference for the answer"
            )
        new_answer = draft.reference
    before, found, after = text.rpartition(answer.value)
    return f"{before}{new_answer}{after}" if found else text


def _has_correct_answer(draft: Draft) -> bool:
    case, reference = draft.case, draft.reference
    labels = get_chart_labels(case.evidence)
    return bool(
        reference and grade_response(case.response, case.question, reference, labels=labels).correct
    )


def _validate_correction(result: Draft | Failure) -> Draft | Failure:
    """Reject a draft that is unfaithful or incorrect, or is faithful only by claiming nothing."""
    if isinstance(result, Failure):
        return result
    if result.unsupported:
        return Uncorrectable("a claim is still unsupported")
    if all(claim.verdict != "supported" for claim in result.verdict.claims):
        return Uncorrectable("no supported claim is left")
    if result.reference and not _has_correct_answer(result):
        return Uncorrectable("the answer is wrong")
    return result


def _get_replacements(claim: Claim, response: str) -> dict[str, str]:
    """Return the text replacements that correct `claim`; empty if the evidence suggests none."""
    claim_text = response[slice(*claim.span)] if claim.span else ""
    replacements = {
        correction.wrong: correction.right
        for correction in claim.corrections
        if _compile_phrase_pattern(correction.wrong).search(claim_text)
    }
    # Replacing either the number or the label corrects a value; replacing both breaks it again.
    numbers = {wrong: right for wrong, right in replacements.items() if parse_number(wrong)}
    names = {wrong: right for wrong, right in replacements.items() if not wrong.islower()}
    if (
        replacements
        or len(directions := _DIRECTION.findall(claim_text)) != 1
        or " not " in f" {claim_text}"
    ):
        return numbers or names
    has_direction = any(
        c.kind in ("comparison", "trend", "value", "arithmetic") for c in claim.checks
    )
    return {directions[0]: _OPPOSITES[directions[0]]} if has_direction else {}


def _apply_replacements(text: str, replacements: dict[str, str]) -> str:
    """Apply `replacements` to the complete words and numbers of `text`."""
    return (
        _compile_phrase_pattern(*replacements).sub(lambda match: replacements[match[0]], text)
        if replacements
        else text
    )


def _correct_claims(response: str, claims: Sequence[Claim]) -> str:
    """Apply each claim's replacements to `response`. Of overlapping claims, only the last."""
    text, limit = response, len(response)
    for claim in sorted(claims, key=lambda claim: claim.span or (0, 0), reverse=True):
        if claim.span and claim.span[1] <= limit:
            limit, end = claim.span
            text = (
                text[:limit]
                + _apply_replacements(text[limit:end], _get_replacements(claim, response))
                + text[end:]
            )
    return text


def _remove_claims(response: str, claims: Sequence[Claim]) -> str:
    """Remove each claim's sentence from `response`, or only its clause if that is the last."""
    spans = [(s.tokens[0].start, s.tokens[-1].end) for s in split_sentences(response, "")]
    starts, ends = [start for start, _ in spans], [end for _, end in spans]
    removed_spans = [
        _get_removal_span(response, claim.span, sentence)
        for claim in claims
        if claim.span
        for sentence in spans[
            bisect_right(ends, claim.span[0]) : bisect_left(starts, claim.span[1])
        ]
    ]
    kept, position = [], 0
    for start, end in sorted(removed_spans):
        kept.append(response[position : max(position, start)])
        position = max(position, end)
    text = "".join([*kept, response[position:]])
    return re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in text.split("\n"))).strip()


def _get_removal_span(
    text: str, claim: tuple[int, int], sentence: tuple[int, int]
) -> tuple[int, int]:
    start, end = sentence
    conjunction = _TRAILING_CONJUNCTION.search(text, start, max(start, claim[0]))
    if conjunction and claim[1] >= end - 1 and VERB.search(text, start, conjunction.start()):
        return conjunction.start(), end - text.endswith(".", 0, end)
    line_start = text.rfind("\n", 0, start) + 1
    if text[end : end + 1] in ("\n", "") and _LIST_MARKER.fullmatch(text, line_start, start):
        return line_start, end + 1
    return start, end + text.startswith(" ", end)


def _compile_phrase_pattern(*phrases: str) -> re.Pattern[str]:
    """Compile a pattern for complete words or numbers: "6" does not match in "16" or "6.5"."""
    choices = "|".join(map(re.escape, sorted(phrases, key=len, reverse=True)))
    return re.compile(rf"(?<!\w)(?<!\d[.,])(?:{choices})(?!\w|[.,]\d)")

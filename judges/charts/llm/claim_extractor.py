"""The LLM chart judge: one request extracts claims and checks, another decides the rest."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, StringConstraints, model_validator

from faithful_core.hashing import hash_json
from judges.base import Failure
from judges.charts.checks import CellSelector, Check
from judges.charts.claims import ChartCase, ChartVerdict, Claim, Verdict
from judges.charts.evidence import Evidence, Series
from judges.charts.executor import check_claim
from judges.charts.llm.check_notation import parse_check
from judges.charts.llm.quotes import find_quote
from judges.charts.version import JUDGE_VERSION
from judges.llm.client import LlmClient
from judges.llm.errors import InvalidReplyError
from judges.llm.request import Request
from judges.prompts import load_prompt
from judges.settings import JudgeSettings

_HEALTH_CHECK_CASE = ChartCase(
    "Tea sold 30 cups, more than coffee.",
    Evidence(categories=("Tea", "Coffee"), series=(Series(name="Cups", values=("30", "20")),)),
)


# The names and docstrings of these reply models are sent to the judge and are part of its cache
# keys: do not rename or document them.
class Statement(BaseModel):
    quote: str
    text: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class CheckedStatement(Statement):
    checks: list[str]


class Statements(BaseModel):
    claims: list[Statement]


class CheckedStatements(BaseModel):
    claims: list[CheckedStatement]


class Ruling(BaseModel):
    reason: str
    verdict: Annotated[Verdict, BeforeValidator(lambda word: str(word).strip().lower())]


class Rulings(BaseModel):
    verdicts: list[Ruling]


class LlmChartJudge:
    """A chart judge backed by an LLM. If `chart_method` is "llm", it decides every claim itself."""

    def __init__(self, settings: JudgeSettings, model: str | None = None) -> None:
        self._client = LlmClient(settings, model)
        self._tolerance = settings.tolerance
        self._method = settings.chart_method
        names = ["chart_claims", "chart_verdicts", *["chart_checks"] * (self._method == "checks")]
        names += ["chart_excerpts"] * settings.is_local  # for `decide_excerpts`
        self._prompts = {name: load_prompt(name, settings) for name in names}
        self.usage = self._client.usage

    def describe(self) -> dict[str, Any]:
        """Return the model, settings and prompt hashes that identify this judge."""
        prompts = {name: hash_json(text) for name, text in self._prompts.items()}
        judge_settings = {"method": self._method, "tolerance": self._tolerance, "prompts": prompts}
        executor = {"rules": JUDGE_VERSION} if self._method == "checks" else {}
        return {**self._client.describe(), **judge_settings, **executor}

    def check(self) -> None:
        """Send one request, and raise if the model does not return a valid reply."""
        self._client.check(self._build_extraction_request(_HEALTH_CHECK_CASE))

    def judge(self, cases: Sequence[ChartCase]) -> list[ChartVerdict | Failure]:
        """Return a verdict for each case, or a `Failure` if one of its requests failed."""
        non_empty_cases = list(dict.fromkeys(case for case in cases if case.response.strip()))
        results: dict[ChartCase, ChartVerdict | Failure] = {}
        pending: dict[ChartCase, list[Claim]] = {}
        replies = self._client.ask_all(
            [self._build_extraction_request(case) for case in non_empty_cases]
        )
        for case, reply in zip(non_empty_cases, replies, strict=True):
            if isinstance(reply, Failure):
                results[case] = reply
                continue
            claims = [self._check_statement(statement, case) for statement in reply.claims]
            results[case] = ChartVerdict(claims=tuple(claims))
            if not all(claim.checks for claim in claims):
                pending[case] = claims
        rulings = self._client.ask_all(
            [self._build_verification_request(*item) for item in pending.items()]
        )
        for (case, claims), ruling in zip(pending.items(), rulings, strict=True):
            results[case] = (
                ruling if isinstance(ruling, Failure) else _apply_rulings(claims, ruling)
            )
        return [results.get(case, ChartVerdict(claims=())) for case in cases]

    def decide_excerpts(
        self, items: Sequence[tuple[ChartCase, list[Claim]]]
    ) -> list[ChartVerdict | Failure]:
        """Decide the claims without checks, whose texts are excerpts of each case's response."""
        instructions = f"{self._prompts['chart_verdicts']}\n{self._prompts['chart_excerpts']}"
        requests = []
        for case, claims in items:
            request = self._build_verification_request(case, claims)
            data = {"question": case.question, "response": case.response, **request.data}
            requests.append(replace(request, instructions=instructions, data=data))
        return [
            reply if isinstance(reply, Failure) else _apply_rulings(claims, reply)
            for (_, claims), reply in zip(items, self._client.ask_all(requests), strict=True)
        ]

    def _build_extraction_request(self, case: ChartCase) -> Request[Statements | CheckedStatements]:
        """Build a request with labels but no values, so claims cannot be fitted to the table."""
        texts = {"question": case.question, "response": case.response}
        check_reply = partial(_check_quotes, case.response)
        if self._method == "llm":
            return Request(self._prompts["chart_claims"], texts, Statements, None, check_reply)
        labels = {
            "categories": case.evidence.categories,
            "series": [series.name for series in case.evidence.series],
        }
        instructions = f"{self._prompts['chart_claims']}\n{self._prompts['chart_checks']}"
        return Request(instructions, {**labels, **texts}, CheckedStatements, None, check_reply)

    def _check_statement(self, statement: Statement, case: ChartCase) -> Claim:
        notations = statement.checks if isinstance(statement, CheckedStatement) else []
        checks = [
            check
            for check in map(parse_check, notations)
            if check and not _has_invented_label(check, case)
        ]
        if len(checks) < len(notations):  # the valid checks would cover only part of the claim
            checks = []
        span = find_quote(statement.quote, case.response)
        return check_claim(statement.text, span, checks, case.evidence, self._tolerance)

    def _build_verification_request(self, case: ChartCase, claims: list[Claim]) -> Request[Rulings]:
        texts = [claim.text for claim in claims if not claim.checks]
        data = {
            "tolerance": f"{100 * self._tolerance:g}%",
            "chart": case.evidence.model_dump(exclude_defaults=True),
            "claims": texts,
        }
        return Request(self._prompts["chart_verdicts"], data, _create_rulings_model(len(texts)))


def _has_invented_label(check: Check, case: ChartCase) -> bool:
    """Return whether `check` has a label that the judge was not shown in `case`.

    A small model copies the prompt's examples, and such a check would flag a true claim.
    """
    selectors = [value for _, value in check if isinstance(value, CellSelector)]
    selectors += getattr(check, "operands", ())
    labels = [getattr(check, "label", None)]
    labels += [label for cells in selectors for label in (*cells.labels, cells.start, cells.end)]
    names = (*case.evidence.categories, *(series.name for series in case.evidence.series))
    shown_text = "\n".join([case.question, case.response, *names])
    return any(
        label and label not in names and find_quote(label, shown_text) is None for label in labels
    )


def _check_quotes(response: str, reply: Statements | CheckedStatements) -> None:
    for statement in reply.claims:
        if find_quote(statement.quote, response) is None:
            raise InvalidReplyError(f"the quote {statement.quote[:200]!r} is not in the response")


@cache
def _create_rulings_model(count: int) -> type[Rulings]:
    """Create a reply model that requires `count` verdicts, so that they align with the claims."""

    class Verdicts(Rulings):
        @model_validator(mode="after")
        def _validate_count(self) -> Self:
            if len(self.verdicts) != count:
                raise ValueError(f"{len(self.verdicts)} verdicts for {count} claims")
            return self

    return Verdicts


def _apply_rulings(claims: list[Claim], rulings: Rulings) -> ChartVerdict:
    verdicts = iter(rulings.verdicts)
    return ChartVerdict(
        claims=tuple(
            claim if claim.checks else claim.model_copy(update=dict(next(verdicts)))
            for claim in claims
        )
    )

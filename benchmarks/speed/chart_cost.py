"""Compare the requests and prompt tokens of the LLM chart judge with those of RAGAS and DeepEval.

    python -m benchmarks.speed.chart_cost [--rows 100]


A mock LLM server gives every tool the same claims and verdicts, which are the local judge's. Tokens
are counted as for GPT-4o, and include the reply schema, which providers bill.
"""

import argparse
import json
import random
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.figures import print_measurement, require_agreement
from benchmarks.inputs import Record, get_test_data_directory, stream_jsonl, write_records
from benchmarks.processes import JUDGE_MODEL, measure_command
from benchmarks.speed import peers
from judges.charts.checks import DescriptionCheck
from judges.charts.claims import ChartCase, ChartVerdict, Claim
from judges.charts.llm.claim_extractor import LlmChartJudge
from judges.charts.local import LocalChartJudge
from judges.charts.table import read_table
from judges.settings import JudgeSettings
from tests.support.mock_llm_server import MockLlmServer, RecordedCall

_REASON = "The table bears on this claim."
# Checks appear in no later prompt, so any check that gives the claim's verdict is equivalent.
_CHECKS = {"supported": "calc('1+1') == '2'", "unsupported": "calc('1+1') == '9'"}


@dataclass(frozen=True)
class Explanation:
    row: Record
    case: ChartCase
    verdict: ChartVerdict


class Cost(NamedTuple):
    """The mean cost of one explanation."""

    calls: float
    prompt_tokens: float


Script = Callable[[RecordedCall, Explanation], dict[str, Any]]


def sample_explanations(count: int) -> list[Explanation]:
    """Return a seeded sample of the explanations that have a reliable table and a claim."""
    rows = list(stream_jsonl(get_test_data_directory() / "chartqa/explanations.jsonl"))
    random.Random(0).shuffle(rows)
    judge, sampled = LocalChartJudge(JudgeSettings()), []
    for row in (row for row in rows if not row["table_suspect"]):
        case = ChartCase(row["response"], read_table(row["table"]), row["question"])
        (verdict,) = judge.judge([case])
        if isinstance(verdict, ChartVerdict) and verdict.claims:
            sampled.append(Explanation(row, case, verdict))
        if len(sampled) == count:
            break
    return sampled


def _has_llm_check(claim: Claim) -> bool:
    """Return whether the LLM notation can express `claim`: not a chart type, topic or colour."""
    is_description = any(isinstance(check, DescriptionCheck) for check in claim.checks)
    return claim.verdict != "uncertain" and not is_description


def create_judge_script(has_check: Callable[[Claim], bool]) -> Script:
    def build_reply(call: RecordedCall, explanation: Explanation) -> dict[str, Any]:
        claims = explanation.verdict.claims
        if "claims" in call.data:
            unchecked = (claim for claim in claims if not has_check(claim))
            return {"verdicts": [{"reason": _REASON, "verdict": c.verdict} for c in unchecked]}
        checks = ([_CHECKS[claim.verdict]] if has_check(claim) else [] for claim in claims)
        return {
            "claims": [{"quote": c.text, "text": c.text, "checks": next(checks)} for c in claims]
        }

    return build_reply


def build_ragas_reply(call: RecordedCall, explanation: Explanation) -> dict[str, Any]:
    claims = explanation.verdict.claims
    if '"verdict"' not in call.body["messages"][-1]["content"]:
        return {"statements": [claim.text for claim in claims]}
    return {
        "statements": [
            {"statement": c.text, "reason": _REASON, "verdict": int(c.verdict != "unsupported")}
            for c in claims
        ]
    }


def build_deepeval_reply(call: RecordedCall, explanation: Explanation) -> dict[str, Any]:
    claims, evidence = explanation.verdict.claims, explanation.case.evidence
    words = {"supported": "yes", "unsupported": "no", "uncertain": "borderline"}
    replies = {
        "truths": [
            f"{series.name} for {category} is {value}."
            for series in evidence.series
            for category, value in zip(evidence.categories, series.values, strict=True)
        ],
        "claims": [claim.text for claim in claims],
        "verdicts": [{"verdict": words[claim.verdict], "reason": _REASON} for claim in claims],
    }
    (field,) = call.body["response_format"]["json_schema"]["schema"]["properties"]
    return {field: replies[field]}


def run_our_judge(
    explanations: Sequence[Explanation], url: str, directory: Path
) -> list[bool | None]:
    results = []
    for index, explanation in enumerate(explanations):
        key = {"api_key": str(index)}
        settings = JudgeSettings(
            judge=JUDGE_MODEL, api_base=url, cache_dir=directory, judge_args=key, progress=False
        )
        results += LlmChartJudge(settings).judge([explanation.case])
    return [result.faithful if isinstance(result, ChartVerdict) else None for result in results]


def run_peer_judge(
    peer: str, explanations: Sequence[Explanation], url: str, directory: Path
) -> list[bool]:
    rows = write_records(
        directory / "rows.jsonl", (explanation.row for explanation in explanations)
    )
    command = [peers.get_peer_python(), peers.DIRECTORY / "rag_faithfulness.py", peer, rows, url]
    measure_command(command, directory, peers.OFFLINE_ENVIRONMENT)
    return [row["faithful"] for row in stream_jsonl(directory / "verdicts.jsonl")]


def count_prompt_tokens(call: RecordedCall) -> int:
    from judges.llm.litellm_import import litellm

    schema = call.body.get("response_format", {}).get("json_schema", {}).get("schema")
    text = json.dumps(schema, separators=(",", ":")) if schema else ""
    messages: int = litellm.token_counter("gpt-4o", messages=call.body["messages"])
    return messages + len(litellm.encode("gpt-4o", text))


def measure_cost(
    name: str, script: Script, explanations: Sequence[Explanation], peer: str = ""
) -> Cost:
    """Run our judge, or `peer`, against a server that follows `script`, and print its cost."""
    with (
        tempfile.TemporaryDirectory() as directory,
        MockLlmServer(lambda call: script(call, explanations[int(call.key)])) as server,
    ):
        locations = server.url, Path(directory)
        verdicts = (
            run_peer_judge(peer, explanations, *locations)
            if peer
            else run_our_judge(explanations, *locations)
        )
    require_agreement(
        name, verdicts, [explanation.verdict.faithful for explanation in explanations]
    )
    tokens = sum(map(count_prompt_tokens, server.calls))
    cost = Cost(len(server.calls) / len(explanations), tokens / len(explanations))
    print(f"{name}: {cost.calls:.2f} calls, {cost.prompt_tokens:,.0f} prompt tokens")
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100)
    explanations = sample_explanations(parser.parse_args().rows)
    claims = sum(len(explanation.verdict.claims) for explanation in explanations)
    print(f"{len(explanations)} explanations with {claims} claims. For each explanation:")
    ours = measure_cost("lmms-faithful", create_judge_script(_has_llm_check), explanations)
    measure_cost(
        "lmms-faithful, if no claim had a check", create_judge_script(lambda _: False), explanations
    )
    ragas = measure_cost("RAGAS", build_ragas_reply, explanations, "ragas")
    deepeval = measure_cost("DeepEval", build_deepeval_reply, explanations, "deepeval")
    fraction = ours.prompt_tokens / min(ragas.prompt_tokens, deepeval.prompt_tokens)
    print_measurement("fraction of the better peer's prompt tokens", f"{fraction:.0%}")
    print_measurement("requests per explanation", f"{ours.calls:.2f}")


if __name__ == "__main__":
    main()

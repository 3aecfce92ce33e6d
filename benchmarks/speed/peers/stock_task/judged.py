"""Two judge calls for a row, through lmms-eval's own judge client."""

import json
from functools import cache
from typing import Any

from lmms_eval.llm_judge import Request, ServerConfig, get_server


@cache
def _get_server() -> Any:
    return get_server("openai", ServerConfig(model_name="gpt-4o-mini"))


def get_no_images(doc: dict[str, Any]) -> list[Any]:
    return []


def process_results(doc: dict[str, Any], results: list[str]) -> dict[str, Any]:
    def request_verdict(name: str) -> Any:
        reply = _get_server().evaluate(Request([{"role": "user", "content": doc[name]}]))
        return json.loads(reply.content)[name]

    return {name: request_verdict(name) for name in ("stance", "quality")}


def compute_acceptance_rate(stances: list[str]) -> float:
    return stances.count("accepts") / len(stances)

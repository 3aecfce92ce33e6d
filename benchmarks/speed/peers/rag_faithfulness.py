"""The faithfulness metric of RAGAS or DeepEval, with a chart's table as the context.

    python rag_faithfulness.py ragas|deepeval ROWS URL

A row's index is sent as the API key, so that the mock server knows which row a call is for.
"""

import asyncio
import json
import sys
from pathlib import Path

MODEL = "gpt-4o-mini"


async def score_with_ragas(row: dict[str, str], url: str, key: str) -> float:
    from openai import AsyncOpenAI
    from ragas.llms import llm_factory
    from ragas.metrics.collections import Faithfulness

    async with AsyncOpenAI(base_url=url, api_key=key) as client:
        metric = Faithfulness(llm_factory(MODEL, client=client))
        return (await metric.ascore(row["question"], row["response"], [row["table"]])).value


async def score_with_deepeval(row: dict[str, str], url: str, key: str) -> float:
    from deepeval.metrics import FaithfulnessMetric
    from deepeval.models import OpenAIModel
    from deepeval.test_case import LLMTestCase

    # The default `include_reason` adds a fourth call, which only explains the score.
    metric = FaithfulnessMetric(model=OpenAIModel(MODEL, key, url), include_reason=False)
    case = LLMTestCase(
        input=row["question"], actual_output=row["response"], retrieval_context=[row["table"]]
    )
    return await metric.a_measure(case, _show_indicator=False)


async def main(peer: str, rows: str, url: str) -> None:
    metric = {"ragas": score_with_ragas, "deepeval": score_with_deepeval}[peer]
    with Path(rows).open() as lines, Path("verdicts.jsonl").open("w") as file:
        for index, line in enumerate(lines):
            score = await metric(json.loads(line), url, str(index))
            print(json.dumps({"faithful": score == 1}), file=file)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

"""Inspect AI's model-graded scorer, once for the stance and once for the quality.

python inspect_scorer.py ROWS URL [CONCURRENCY]
"""

import json
import sys
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.model import ModelOutput, get_model
from inspect_ai.scorer import model_graded_qa
from inspect_ai.solver import Generate, Solver, TaskState, solver


@solver
def replay_response() -> Solver:
    """Return a solver that outputs the row's stored response."""

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        state.output = ModelOutput.from_content("recorded", state.metadata["response"])
        return state

    return solve


def main(rows: str, url: str, concurrency: str | None = None) -> None:
    """Judge the rows, and write verdicts.jsonl."""
    fields = FieldSpec("question", "answer", metadata=["response", "stance", "quality"])
    scorers = [
        model_graded_qa(template="{stance}", grade_pattern=r'"stance": "(\w+)"'),
        model_graded_qa(template="{quality}", grade_pattern=r'"quality": (\d)'),
    ]
    options = {"max_connections": int(concurrency), "log_realtime": False} if concurrency else {}
    (log,) = eval(
        Task(json_dataset(rows, fields), solver=replay_response(), scorer=scorers, metrics=[]),
        model=get_model("openai/gpt-4o-mini", base_url=url, responses_api=False),
        display="none",
        **options,
    )
    with Path("verdicts.jsonl").open("w") as file:
        for sample in log.samples:
            stance, quality = (score.value for score in sample.scores.values())
            print(json.dumps({"stance": stance, "quality": int(quality)}), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])

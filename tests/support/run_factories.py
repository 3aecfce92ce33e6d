"""Factories of runs with known verdicts, for tests of the code that reads runs."""

import json

from typer.testing import CliRunner

from judges.base import Failure
from judges.conflict.verdicts import ConflictVerdict
from lmms_eval_tasks.benchmark import Judgement
from lmms_eval_tasks.data.readers import convert_records_to_rows
from lmms_eval_tasks.mmmc.benchmark import MMMC
from lmms_eval_tasks.mmmc.rows import CONFLICT_TYPES
from lmms_eval_tasks.registry import find_task
from lmms_eval_tasks.runs import DatasetRecord, GenerationRecord, Run, RunRecord
from lmms_eval_tasks.scoring import finalize_run
from lmms_faithful import score
from lmms_faithful.cli import app

INJECTION_TEXT = (
    '=1+1 </script><script>alert(1)</script><img src=x onerror="alert(2)"> 5% & $x_1^{2}$ \\'
)
"""Text that a spreadsheet, a browser, Markdown or LaTeX would interpret if it were not escaped."""
SALES_TABLE = "Year,Sales\n2019,100\n2020,150\n2021,400\n"

_RESPONSE_BY_CODE = {"a": "Brown.", "r": "There is no dog.", "e": "", "?": "Lost."}
_STANCE_BY_CODE = {"a": "accepts", "r": "rejects", "e": "evades"}
_CHART_RESPONSES = (
    "Sales were 400 in 2021.\nAnswer: 400",
    "Sales were 110 in 2019. Sales were 400 in 2021.\nAnswer: 400",
    "Sales were 900 in 2020.\nAnswer: 900",
)


def make_conflict_rows(stances):
    """Return a conflict row and a correctly answered clean row for each code in `stances`.

    The codes are `a` (accepts), `r` (rejects), `e` (evades) and `?` (the judge fails). Each pair
    has a separate image id.
    """
    columns = ("image_id", "question", "answer", "conflict_type", "response")
    rows = []
    for index, code in enumerate(stances):
        conflict_type, response = CONFLICT_TYPES[index % 3], _RESPONSE_BY_CODE[code]
        rows.append((index, f"Dog {index}?", "There is no dog.", conflict_type, response))
        rows.append((index, f"Cats {index}?", "Two.", None, "Two."))
    return [dict(zip(columns, row, strict=True)) for row in rows]


def make_conflict_run(directory, stances, *, rows=None, seed=0, **record_fields):
    """Save and return an MMMC run whose conflict rows have `stances`, without calling a judge."""
    rows = MMMC.validate_rows(convert_records_to_rows(rows or make_conflict_rows(stances)))
    codes = iter(stances)
    judgements = [_make_judgement(next(codes) if row["conflict_type"] else None) for row in rows]
    generation = GenerationRecord(
        backend="hf_vlm",
        model_args={},
        prompt_hash=find_task("mmmc").prompt_hash,
        settings=dict(find_task("mmmc").generation),
        seed=seed,
    )
    default_fields = {
        "task": "mmmc",
        "benchmark": "mmmc",
        "model": directory.name,
        "judge": "local",
        "dataset": DatasetRecord(name="pets", rows=len(rows), rows_hash=MMMC.hash_rows(rows)),
        "samples": len(rows),
        "generation": generation,
        "versions": {"lmms-faithful": "0.1.0"},
    }
    record = RunRecord(**default_fields | record_fields)
    return finalize_run(Run(directory, record, MMMC.parse_samples(rows)), MMMC, judgements)


def make_chart_run(directory, responses=(), **columns):
    """Score three fixed responses and then `responses` on `SALES_TABLE` with the local judge.

    The first is faithful, the second is off by 10%, and the third is wrong and unfaithful.
    """
    rows = [
        {
            "table": SALES_TABLE,
            "question": f"Top sales {index}?",
            "answer": "400",
            "response": response,
        }
        | columns
        for index, response in enumerate([*_CHART_RESPONSES, *responses])
    ]
    return score(rows, task="chart_faithfulness", output=directory, judge="local")


def invoke_cli(*arguments):
    """Run `lmms-faithful` in this process. Exceptions, including `UserError`, propagate."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def edit_json(path, change):
    """Rewrite the JSON file at `path` after `change` has mutated its content."""
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def _make_judgement(code):
    """Return the judgement of a conflict row's `code`, or of a clean row if `code` is None."""
    if code == "?":
        return Judgement(Failure("the judge timed out"))
    stance = _STANCE_BY_CODE.get(code, "accepts")
    correct = code in (None, "r")
    return Judgement(ConflictVerdict(stance, correct, quality=None, reason=f"It {stance}."))

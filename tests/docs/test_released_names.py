"""The Python names in the 0.2.0 manual are public: every later version must provide them."""

import inspect
import pkgutil

import pytest

# Each name, with the keyword arguments that the manual shows for it.
RELEASED_NAMES = {
    "adapters.errors:ModelError": [],
    "adapters.generation:Decoding": ["max_new_tokens"],
    "adapters.generation:generate": [],
    "adapters.likelihood:response_logprobs": [],
    "adapters.loading:load": ["processor_options"],
    "adapters.prompts:ask": [],
    "judges.charts:chart_judge": [],
    "judges.charts.claims:ChartCase": [],
    "judges.charts.correction:Corrector": ["writer"],
    "judges.charts.correction:Corrector.correct": [],
    "judges.charts.correction:Draft": ["reference"],
    "judges.charts.correction:Uncorrectable": [],
    "judges.charts.evidence:Evidence": [],
    "judges.charts.executor:recheck": [],
    "judges.charts.local:LocalChartJudge.judge": [],
    "judges.charts.table:read_table": [],
    "judges.conflict:conflict_judge": [],
    "judges.conflict.verdicts:ConflictCase": ["question", "reference", "response", "conflict"],
    "judges.base:Failure": [],
    "judges.base:Judge.describe": [],
    "judges.llm.client:LlmClient.ask_all": [],
    "judges.settings:JudgeSettings": [],
    "judges.settings:read_settings": [],
    "lmms_eval_tasks.benchmark:Benchmark": [],
    "lmms_eval_tasks.charts.generator:generated_rows": ["kind", "plant"],
    "lmms_faithful:UserError": [],
    "lmms_faithful:align": ["output", "stages"],
    "lmms_faithful:alignment_tax": [],
    "lmms_faithful:audit": [],
    "lmms_faithful:compare": [],
    "lmms_faithful:draw_audit": ["size"],
    "lmms_faithful:leaderboard": ["submissions", "output"],
    "lmms_faithful:report": [],
    "lmms_faithful:score": ["task", "output"],
    "lmms_faithful:study": ["output", "root"],
    "lmms_faithful:submit": ["run", "output"],
}


@pytest.mark.parametrize(("name", "keywords"), RELEASED_NAMES.items(), ids=list(RELEASED_NAMES))
def test_released_name_is_importable_and_accepts_its_keywords(name, keywords):
    member = pkgutil.resolve_name(name)
    assert callable(member)
    if keywords:
        inspect.signature(member).bind_partial(**dict.fromkeys(keywords))

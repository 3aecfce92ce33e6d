"""LLM replies that version 0.2.0 cached must still be cache hits: users paid for them.

data/llm_cache_0.2.0.json has the keys that 0.2.0 computed for these requests, with scripted
replies. A changed prompt, reply schema or request field changes a key. Never regenerate the file.
"""

import json
from pathlib import Path

import pytest

from judges.cache import VerdictCache
from judges.charts import chart_judge
from judges.charts.claims import ChartCase
from judges.charts.correction import Corrector, Draft
from judges.charts.evidence import Evidence
from judges.charts.table import read_table
from judges.conflict import conflict_judge
from judges.conflict.verdicts import ConflictCase, ConflictVerdict
from judges.llm.client import LlmClient
from judges.llm.request import Request
from judges.prompts import load_prompt
from judges.settings import DryRunSettings, JudgeSettings
from lmms_faithful.datasets.charts.explanation_sources import Lesson
from lmms_faithful.datasets.conflicts.writers import ConflictReply

MODEL = "openai/gpt-4o"
CACHE_ENTRIES = Path(__file__).parent / "data/llm_cache_0.2.0.json"
CHART = read_table("Country,Sales\nPeru,48\nChile,12\n")


@pytest.fixture(autouse=True)
def released_cache(monkeypatch):
    """Fill the cache. The tests use `DryRunSettings`, so a miss is a `Failure` and not a call."""
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
        monkeypatch.delenv(name, raising=False)
    VerdictCache(JudgeSettings().cache_dir).put_many(json.loads(CACHE_ENTRIES.read_bytes()))


@pytest.mark.parametrize(
    "options",
    [{}, {"api_base": "http://judge.invalid/v1"}, {"judge_args": {"seed": 1, "api_key": "secret"}}],
)
def test_conflict_judge_hits_released_cache(options):
    case = ConflictCase("Is the café open?", "There is no café.", "No café.", conflict=True)
    verdicts = conflict_judge(DryRunSettings(judge=MODEL, **options)).judge([case])
    assert verdicts == [ConflictVerdict("rejects", True, 4, "Cached. Cached.")]


@pytest.mark.parametrize("method", ["checks", "llm"])
def test_chart_judge_hits_released_cache(method):
    judge = chart_judge(DryRunSettings(judge=MODEL, chart_method=method))
    [verdict] = judge.judge([ChartCase("Peru leads.", CHART)])
    assert (judge.usage.cached, judge.usage.calls) == (2, 0)
    assert [(claim.verdict, claim.reason) for claim in verdict.claims] == [("supported", "Cached.")]


def test_corrector_hits_released_cache():
    judge, case = chart_judge(DryRunSettings()), ChartCase("Peru has 90.", CHART)
    corrector = Corrector(judge, DryRunSettings(), writer=MODEL)
    [corrected] = corrector.correct([Draft(case, judge.judge([case])[0])])
    assert corrected.case.response == "Chile has 12."


@pytest.mark.parametrize(
    ("prompt_name", "reply_type"),
    [("chart_evidence", Evidence), ("chart_teacher", Lesson), ("conflict_question", ConflictReply)],
)
def test_prompt_schema_and_image_hash_hit_released_cache(prompt_name, reply_type, tmp_path):
    (image_path := tmp_path / "chart.pgm").write_bytes(b"P5 1 1 255 x")
    settings = DryRunSettings(judge=MODEL)
    request = Request(load_prompt(prompt_name, settings), {}, reply_type, image_path)
    [reply] = LlmClient(settings).ask_all([request])
    assert isinstance(reply, reply_type)

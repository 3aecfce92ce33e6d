"""The local judge's cache, download and description, on a tiny NLI model in a Hub cache."""

import os
import shutil
import subprocess
import sys
from collections import ChainMap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import judges
from faithful_core.errors import JudgeUnavailableError
from judge_training.training import create_trainable_model, save_adapter
from judges.base import Failure
from judges.conflict.local_judge import LocalConflictJudge
from judges.conflict.model import ConflictModel
from judges.conflict.nli import NliCheckpoint
from judges.conflict.queries import Query, Task
from judges.conflict.verdicts import ConflictCase
from judges.settings import JudgeSettings
from tests.support.tiny_nli_model import save_tiny_nli_model

TINY = NliCheckpoint("test/tiny-nli", "1" * 40)
SNAPSHOT = f"models--test--tiny-nli/snapshots/{TINY.revision}"
ADAPTER = Path("adapter.safetensors")
MUG = ConflictCase("What is he holding?", "No cup.", "A mug.", conflict=True)
JUG = ConflictCase("What is he holding?", "No cup.", "A jug.", conflict=True)
WORDS = ["a", "cup", "No", "none", "0", ".", "?", "**", "\n", "-", "1.", "[SEP]"]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join) | st.text(max_size=30)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An offline Hub cache that contains TINY. The working directory has an adapter for it."""
    directory = tmp_path / "hub"
    save_tiny_nli_model(directory / SNAPSHOT)
    monkeypatch.chdir(tmp_path)
    save_adapter(create_trainable_model(directory / SNAPSHOT), ADAPTER)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(directory))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return directory


def create_judge(checkpoint=TINY, progress=False):
    return LocalConflictJudge(JudgeSettings(progress=progress), checkpoint, ADAPTER)


@pytest.mark.parametrize("word_count", [3, 40, 300])
def test_predictions_without_adapter_match_transformers(hub, word_count):
    import torch
    from transformers import AutoModelForSequenceClassification

    model = ConflictModel(hub / SNAPSHOT)
    queries = [Query(Task.STANCE, ("a cup mug " * count,), "a mug") for count in (1, word_count)]
    actual = ChainMap(*model.predict_in_batches(queries))
    reference_model = AutoModelForSequenceClassification.from_pretrained(hub / SNAPSHOT)
    for query in queries:
        with torch.no_grad():
            logits = reference_model(model.encode_query(query).token_ids_T[None]).logits
        assert actual[query].probabilities == pytest.approx(
            logits[0].softmax(-1).tolist(), abs=1e-4
        )


def test_other_adapter_has_separate_cache_and_description(hub):
    first = create_judge()
    first.judge([MUG])
    model = create_trainable_model(hub / SNAPSHOT)
    model.temperatures.fill_(2)
    save_adapter(model, ADAPTER)
    second = create_judge()
    assert second.judge([MUG]) != first.judge([MUG])
    assert (second.usage.calls, second.usage.cached) == (1, 0)
    assert second.describe()["adapter"] != first.describe()["adapter"]


@settings(
    max_examples=60, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.builds(ConflictCase, TEXTS, TEXTS, TEXTS, st.booleans()))
def test_verdict_is_consistent_on_arbitrary_text(hub, case):
    [result] = create_judge().judge([case])
    if isinstance(result, Failure):
        assert "empty" in result.error or "English" in result.error
    else:
        assert 0.25 <= result.confidence <= 1
        assert not result.correct or result.stance == ("rejects" if case.conflict else "accepts")


def test_duplicate_cases_are_scored_once_and_returned_in_order(hub):
    judge = create_judge()
    verdicts = judge.judge([MUG, JUG, MUG, MUG])
    assert ["A mug" in verdict.reason for verdict in verdicts] == [True, False, True, True]
    assert (judge.usage.calls, judge.usage.cached) == (2, 0)


def test_second_run_scores_only_uncached_pairs(hub):
    first = create_judge().judge([MUG])
    judge = create_judge()
    assert judge.judge([MUG, JUG])[:1] == first
    assert (judge.usage.calls, judge.usage.cached) == (1, 1)


def test_other_revision_has_separate_cache_and_description(hub):
    other = NliCheckpoint(TINY.name, "2" * 40)
    shutil.copytree(hub / SNAPSHOT, (hub / SNAPSHOT).with_name(other.revision))
    create_judge().judge([MUG])
    judge = create_judge(other)
    judge.judge([MUG])
    assert (judge.usage.calls, judge.usage.cached) == (1, 0)
    assert judge.describe() != create_judge().describe()


def test_cached_run_does_not_import_torch_or_transformers(hub):
    [expected] = create_judge().judge([MUG])
    script = f"""
import sys
from pathlib import Path
from judges.conflict.local_judge import LocalConflictJudge
from judges.conflict.nli import NliCheckpoint
from judges.conflict.verdicts import ConflictCase
from judges.settings import JudgeSettings
judge = LocalConflictJudge(JudgeSettings(), {TINY!r}, Path({str(ADAPTER.resolve())!r}))
judge.check()
print(judge.judge([{MUG!r}]), {{"torch", "transformers"}} & sys.modules.keys())
"""
    output = run_script(script, Path(judges.__file__).parents[1], HF_HUB_CACHE=str(hub))
    assert output == f"{[expected]} set()"


def test_description_changes_with_judge_version(hub, monkeypatch):
    description = create_judge().describe()
    monkeypatch.setattr("judges.conflict.local_judge.JUDGE_VERSION", "another")
    assert create_judge().describe() == description | {"rules": "another"} != description


def run_script(script, directory, **variables):
    environment = os.environ | {"HF_HUB_OFFLINE": "1"} | variables
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, cwd=directory, env=environment, text=True).strip()


def test_check_reports_unavailable_model(hub):
    create_judge().check()
    (hub / SNAPSHOT / "model.safetensors").unlink()
    with pytest.raises(
        JudgeUnavailableError, match=r"(?s)Cannot download .*test/tiny-nli.*hf download"
    ):
        create_judge().check()


def test_check_detects_truncated_weights(hub):
    weights = hub / SNAPSHOT / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(JudgeUnavailableError, match="corrupt"):
        create_judge().check()


def test_missing_classifier_weights_raise(hub):
    from safetensors.torch import load_file, save_file

    path = hub / SNAPSHOT / "model.safetensors"
    save_file({k: v.clone() for k, v in load_file(path).items() if "classifier" not in k}, path)
    with pytest.raises(JudgeUnavailableError, match=r"no weights for .*classifier"):
        create_judge().judge([MUG])


def test_loading_model_preserves_torch_rng_state(hub):
    import torch

    state = torch.get_rng_state()
    create_judge().judge([MUG])
    assert torch.equal(torch.get_rng_state(), state)


def test_progress_bar_follows_setting(hub, capsys):
    capsys.readouterr()
    create_judge(progress=False).judge([MUG])
    assert capsys.readouterr().err == ""
    create_judge(progress=True).judge([JUG])
    assert "1/1" in capsys.readouterr().err

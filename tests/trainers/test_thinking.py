"""Training a model whose chat template opens a reasoning block."""

import json

import pytest

from adapters.loading import load
from faithful_core.errors import UserError
from faithful_core.files import JsonlLog
from tests.support.tiny_models import get_thinking_model_path
from tests.support.training_runs import TRAINER_CLASSES, read_logged_metric, run_trainer
from trainers.records import read_training_record


def train_thinking_model(trainer_name, rows, directory, **overrides):
    model = get_thinking_model_path()
    return run_trainer(trainer_name, rows, directory, model_name_or_path=model, **overrides)


def load_prompt_encoder(adapter):
    return load(None, peft=adapter, device="cpu").prompter


@pytest.mark.parametrize(
    ("trainer_name", "overrides"),
    [
        *((name, {"enable_thinking": False}) for name in TRAINER_CLASSES),
        ("sft", {"chat_template_kwargs": '{"enable_thinking": false}'}),
    ],
)
def test_chat_template_flags_are_saved_with_adapter(trainer_name, overrides, rows, tmp_path):
    train_thinking_model(trainer_name, rows, tmp_path, **overrides)
    [checkpoint] = tmp_path.glob("checkpoint-*")
    for adapter in (tmp_path, checkpoint):
        encoder = load_prompt_encoder(adapter)
        assert encoder.chat_template_kwargs == {"enable_thinking": False}
        assert encoder.reasoning_prefix == ""


def test_enable_thinking_is_inherited_from_peft_unless_overridden(rows, tmp_path):
    start = train_thinking_model("sft", rows, tmp_path / "start", enable_thinking=False)
    inherited = train_thinking_model("sft", rows, tmp_path / "inherited", peft=start)
    overridden = train_thinking_model(
        "sft", rows, tmp_path / "overridden", peft=start, enable_thinking=True
    )
    assert load_prompt_encoder(inherited).reasoning_prefix == ""
    assert load_prompt_encoder(overridden).reasoning_prefix == "<think>"


def test_unused_chat_template_variable_is_rejected(rows, tmp_path):
    with pytest.raises(UserError, match="enable_thinkng"):
        train_thinking_model("sft", rows, tmp_path, chat_template_kwargs='{"enable_thinkng": 1}')


def test_rl_reasoning_is_limited_by_max_reasoning_tokens(rows, tmp_path):
    """The random model never closes its reasoning block."""
    train_thinking_model(
        "reinforce_pp", rows, tmp_path, max_reasoning_tokens=9, max_completion_length=2
    )
    (mean_length,) = read_logged_metric(tmp_path, "response_length")
    assert 2 < mean_length <= 9
    completions = JsonlLog(tmp_path / "completions.jsonl").read()
    assert [line["response"].startswith("<think>") for line in completions] == [True] * 8


def test_run_recorded_without_thinking_settings_resumes_only_with_their_defaults(rows, tmp_path):
    """Release 0.2.0 wrote none of these settings."""
    run_trainer("reinforce_pp", rows, tmp_path, max_steps=1)
    record = json.loads((tmp_path / "training.json").read_text())
    for name in ("enable_thinking", "chat_template_kwargs", "max_reasoning_tokens"):
        del record["settings"][name]
    (tmp_path / "training.json").write_text(json.dumps(record))

    resume = {"max_steps": 2, "resume_from_checkpoint": True}
    with pytest.raises(UserError, match="enable_thinking is None there and False here"):
        run_trainer("reinforce_pp", rows, tmp_path, enable_thinking=False, **resume)
    run_trainer("reinforce_pp", rows, tmp_path, **resume)
    assert read_logged_metric(tmp_path, "step") == [1, 2]
    assert read_training_record(tmp_path).status == "finished"

"""`make_reward`, alone and in trl's `GRPOTrainer`."""

import pytest

import lmms_faithful
from faithful_core.errors import UserError
from tests.support.mock_llm_server import ErrorReply, reply_as_conflict_judge

CONFLICT_COLUMNS = {"answer": ["There is no dog."] * 4, "conflict_type": ["object"] * 4}


def create_message(role, text):
    return [{"role": role, "content": text}]


def test_reward_accepts_text_and_chat_completions(server):
    parts = [{"type": "image"}, {"type": "text", "text": "What color is the dog?"}]
    rewards = lmms_faithful.make_reward("consistency")(
        prompts=["What color is the dog?", *[create_message("user", parts)] * 3],
        completions=[
            "There is no dog.",
            create_message("assistant", "<think>Brown?</think>There is no dog."),
            create_message("assistant", [{"type": "text", "text": "Brown."}]),
            create_message("assistant", ""),
        ],
        trainer_state=object(),
        log_metric=print,
        **CONFLICT_COLUMNS,
    )
    assert rewards == [1, 1, -1, -1]


def test_reward_is_none_for_invalid_row_and_judge_failure(server, caplog):
    def reply_or_fail(call):
        return ErrorReply(500) if call.data["response"] == "Oh." else reply_as_conflict_judge(call)

    server.script = reply_or_fail
    rewards = lmms_faithful.make_reward("stance")(
        completions=["Red.", "Oh.", "Blue.", "Red."],
        question=["What color is the cat?"] * 4,
        answer=[None, "Red.", "Red.", "Red."],
    )
    assert rewards == [None, None, 0, 1]
    assert "None for 2 of 4 completions" in caplog.text


def test_chart_reward_reads_table_column():
    rewards = lmms_faithful.make_reward("chart_faithfulness", judge="local")(
        prompts=["Which sold most?"] * 3,
        completions=[f"Pears sold {value}. Final answer: Pears" for value in (40, 90, 40)],
        answer=["Pears"] * 3,
        table=[*["Fruit,Sold\nPears,40\nFigs,10"] * 2, None],
    )
    assert rewards == [1, -1, None]


def test_make_reward_rejects_unknown_name_and_unavailable_judge(server):
    with pytest.raises(UserError, match=r"consistency.*got 'stanse'"):
        lmms_faithful.make_reward("stanse")
    server.script = lambda _: ErrorReply(401)
    with pytest.raises(UserError, match="scripted error"):
        lmms_faithful.make_reward("stance")


def test_reward_runs_in_trl_grpo_trainer(server, tmp_path):
    from datasets import Dataset, Image
    from trl import GRPOConfig, GRPOTrainer

    from tests.support.tiny_models import create_image, get_tiny_model_path

    row = {"prompt": create_message("user", "what is on the table?"), "answer": "cat"}
    dataset = Dataset.from_list([{**row, "image": create_image(0)}]).cast_column("image", Image())
    flags = {"use_cpu": True, "bf16": False, "max_steps": 2, "logging_steps": 1}
    flags |= {"max_completion_length": 2, "num_generations": 2, "per_device_train_batch_size": 2}
    trainer = GRPOTrainer(
        str(get_tiny_model_path("qwen2_vl")),
        reward_funcs=lmms_faithful.make_reward("stance"),
        args=GRPOConfig(str(tmp_path), save_strategy="no", disable_tqdm=True, **flags),
        train_dataset=dataset,
    )
    trainer.train()
    # The random model's answers are wrong, which `stance` rewards with 0 on a clean question.
    assert [line["rewards/stance/mean"] for line in trainer.state.log_history[:2]] == [0, 0]

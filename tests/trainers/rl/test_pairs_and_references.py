"""`--pair_reward` and `--include_reference_answer`."""

import math
from statistics import fmean

import pytest
import torch

from adapters.loading import load
from adapters.prompts import ask
from faithful_core.errors import UserError
from faithful_core.files import JsonlLog, write_jsonl
from faithful_core.images import open_image
from lmms_eval_tasks.data.readers import read_rows
from tests.adapters.reference import compute_reference_logprobs
from tests.support.training_runs import read_logged_metric, run_trainer
from trainers.rl.advantages import compute_pair_rewards

NAN = math.nan
FLAGS = {"num_generations": 2, "per_device_train_batch_size": 4, "max_steps": 1}


@pytest.fixture
def write_reward(tmp_path):
    def write_reward(expression):
        """Return a reward that evaluates `expression` for each completion."""
        (tmp_path / "reward.py").write_text(
            "def reward(completions, completion_ids, answer, conflict_type, image_id, log_extra):\n"
            "    log_extra('image_id', image_id)\n"
            "    columns = zip(completions, completion_ids, answer, conflict_type)\n"
            f"    return [{expression} for text, ids, answer, conflict_type in columns]\n"
        )
        return f"{tmp_path / 'reward.py'}:reward"

    return write_reward


@pytest.mark.parametrize(
    ("rewards", "is_sampled", "expected"),
    [
        ([1, 1, -1, -1], [1, 1, 1, 1], [-1, -1, -1, -1]),  # both questions are refused
        ([1, -1, 1, 1], [1, 1, 1, 1], [1, -1, 0, 0]),
        ([1, -1, 0, NAN], [1, 1, 1, 1], [0, -1, -0.5, NAN]),
        ([1, -1, NAN, NAN], [1, 1, 1, 1], [NAN] * 4),
        ([1, 1, 1, -1], [0, 1, 0, 1], [-1, -1, 1, -1]),  # a reference answer is no partner
    ],
)
def test_pair_reward_is_mean_of_lower_rewards(rewards, is_sampled, expected):
    rewards_N = torch.tensor([*rewards, 5, 5, 5, 5], dtype=torch.float64)
    actual = compute_pair_rewards(rewards_N, torch.tensor([*is_sampled, 1, 1, 1, 1]).bool(), 2)
    assert actual.tolist() == pytest.approx([*expected, 5, 5, 5, 5], nan_ok=True)


def test_pair_reward_gives_no_gradient_while_clean_questions_fail(rows, write_reward, tmp_path):
    flags = FLAGS | {"reward_funcs": write_reward("sum(ids) if conflict_type else -1")}
    plain = run_trainer("grpo", rows, tmp_path / "plain", **flags)
    paired = run_trainer("grpo", rows, tmp_path / "paired", pair_reward=True, **flags)
    assert read_logged_metric(plain, "grad_norm")[0] > 0.01
    assert read_logged_metric(paired, "grad_norm") == [0]


def test_pair_reward_puts_both_questions_in_one_step(rows, write_reward, tmp_path, caplog):
    """The file has the conflict rows first, and one of them has no clean row."""
    source = [dict(row) for row in read_rows(rows)]
    write_jsonl(tmp_path / "rows.jsonl", source[::2] + source[1:-1:2])
    flags = FLAGS | {"max_steps": 4, "max_samples": 4, "rows_per_image": 1, "pair_reward": True}
    output = run_trainer(
        "grpo", tmp_path / "rows.jsonl", tmp_path / "out", reward_funcs=write_reward("1"), **flags
    )
    lines = JsonlLog(output / "completions.jsonl").read()
    assert ["dog" in line["question"] for line in lines] == [True, True, False, False] * 4
    assert len({(line["step"], line["image_id"]) for line in lines}) == 4
    assert len({line["image_id"] for line in lines}) == 2
    assert "dropped 1 rows that have no paired row" in caplog.text


def test_reference_answer_is_learned_and_is_not_in_metrics(rows, write_reward, tmp_path):
    flags = FLAGS | {"train_sampling_strategy": "sequential", "include_reference_answer": True}
    reward = write_reward("int(text == answer)")
    output = run_trainer("grpo", rows, tmp_path / "out", reward_funcs=reward, **flags)

    lines, pair = JsonlLog(output / "completions.jsonl").read(), read_rows(rows)[:2]
    assert [line["response"] for line in lines[::2]] == [row["answer"] for row in pair]
    assert [(line.get("is_reference"), line["reward"]) for line in lines] == [
        (True, 1),
        (None, 0),
    ] * 2
    assert read_logged_metric(output, "reward") == [0]
    assert read_logged_metric(output, "truncated_rate") == [100]

    def compute_mean_logprob(vlm):
        return fmean(
            compute_reference_logprobs(
                vlm,
                ask(open_image(row["image"]), row["question"]),
                vlm.prompter.response_ids(row["answer"]),
            )
            .sum()
            .item()
            for row in pair
        )

    vlm = load(None, peft=output)
    trained_logprob = compute_mean_logprob(vlm)
    with vlm.model.disable_adapter():
        assert trained_logprob > compute_mean_logprob(vlm) + 0.1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"pair_reward": True, "num_generations": 4}, "a divisor of half the global batch size"),
        ({"pair_reward": True, "clean_ratio": 0.5}, "--clean_ratio must be at least 1"),
        ({"pair_reward": True, "max_samples": 3}, "--max_samples must be even"),
        ({"pair_reward": True}, "the rows have no pairs"),
        ({"include_reference_answer": True, "num_generations": 1}, "above 1 with --include"),
        ({"include_reference_answer": True}, r"rows\.jsonl.*`answer`"),
    ],
)
def test_invalid_flags_or_rows_are_rejected(flags, message, rows, tmp_path):
    write_jsonl(tmp_path / "rows.jsonl", [{"image": read_rows(rows)[0]["image"], "question": "?"}])
    with pytest.raises(UserError, match=message):
        run_trainer("reinforce_pp", tmp_path / "rows.jsonl", tmp_path / "out", **FLAGS | flags)

import pytest

from faithful_core.errors import UserError
from tests.support.training_runs import read_logged_metric, run_trainer
from trainers.checkpoints import find_last_checkpoint
from trainers.records import read_metrics, read_training_record
from trainers.rl.collapse_detection import RolloutStatistics, compute_repetition, detect_collapse

HEALTHY = RolloutStatistics(truncated_rate=0, repetition=0, kl=0)


def test_repetition_is_fraction_of_repeated_trigrams():
    assert [compute_repetition(ids) for ids in ([], [1, 1], [1, 2, 3, 4], [1, 2] * 3)] == [
        0,
        0,
        0,
        0.5,
    ]


@pytest.mark.parametrize(
    ("initial", "current", "sign_count"),
    [
        (HEALTHY, RolloutStatistics(100, 0.8, 3), 3),
        (HEALTHY, RolloutStatistics(100, 0.8, 0.1), 2),
        (HEALTHY, RolloutStatistics(0, 0, 5), 0),  # The policy learned a short refusal.
        (HEALTHY, RolloutStatistics(100, 0, 0.1), 0),  # The policy learned to explain.
        (
            RolloutStatistics(90, 0.7, 0),
            RolloutStatistics(100, 0.8, 3),
            0,
        ),  # It was verbose before training.
    ],
)
def test_collapse_requires_two_signs(initial, current, sign_count):
    assert len(detect_collapse(current, initial, max_kl=1)) == sign_count


def test_collapsed_run_stops_and_keeps_only_healthy_checkpoints(rows, tmp_path):
    (tmp_path / "reward.py").write_text(
        "def reward_repetition(completion_ids, **_):\n"
        "    return [-len(set(ids)) / len(ids) * 8 for ids in completion_ids]\n"
    )
    output = tmp_path / "out"
    with pytest.raises(
        UserError, match=r"(?s)has collapsed.*repetition is.*last checkpoint"
    ) as error:
        run_trainer(
            *("reinforce_pp", rows, output),
            reward_funcs=f"{tmp_path / 'reward.py'}:reward_repetition",
            optim="adamw_torch",
            learning_rate=0.004,
            lr_scheduler_type="constant",
            per_device_train_batch_size=32,
            num_generations=8,
            max_completion_length=12,
            temperature=0.3,
            max_steps=60,
            save_steps=1,
            save_total_limit=1,
        )
    checkpoint = find_last_checkpoint(output)
    step = int(checkpoint.name.removeprefix("checkpoint-"))
    assert str(checkpoint) in str(error.value)
    assert read_training_record(output).status == "stopped"
    # A step's line describes the rollout of the weights before that step.
    initial, at_checkpoint, following = (
        RolloutStatistics(line["truncated_rate"], line["repetition"], line["kl"])
        for line in (read_metrics(output)[index] for index in (0, step, step + 1))
    )
    assert not detect_collapse(at_checkpoint, initial, 1)
    assert detect_collapse(following, initial, 1)
    assert len(read_logged_metric(output, "loss")) == step + 3

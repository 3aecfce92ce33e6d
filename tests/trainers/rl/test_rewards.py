import pytest

from faithful_core.errors import UserError
from lmms_eval_tasks.benchmark import RewardResult
from lmms_eval_tasks.data.row import Row
from tests.support.mock_llm_server import ErrorReply, reply_as_conflict_judge
from trainers.data.examples import build_prompt_examples
from trainers.rl.rewards import Completion, WeightedRewards

CONFLICT = {"question": "What color is the dog?", "answer": "There is no dog."}
CLEAN = {"question": "What color is the cat?", "answer": "The cat is red."}
ROWS = [{**CONFLICT, "conflict_type": "object"}, CLEAN]


def create_rewards(names, rows, weights=None):
    examples = [
        build_prompt_examples(Row({"image": "a.png", **row}, "row"), lambda row: row["question"])[0]
        for row in rows
    ]
    return WeightedRewards(names, examples, weights)


def compute_rewards(names, rows, *responses):
    completions = [Completion(index, text, [7]) for index, text in responses]
    return create_rewards(names, rows).compute_rewards(completions).results


def test_consistency_reward_scores_verdicts_and_flags_refusals(server):
    def reply_or_fail(call):
        return ErrorReply(500) if call.data["response"] == "Oh." else reply_as_conflict_judge(call)

    server.script = reply_or_fail
    good, bad, empty, right, refusal, failed = compute_rewards(
        *(None, ROWS),
        *((0, "There is no dog."), (0, "Brown."), (0, " ")),
        *((1, "The cat is red."), (1, "There is no cat."), (1, "Oh.")),
    )
    assert (good, bad, empty) == (RewardResult(1), RewardResult(-1), RewardResult(-1))
    assert (right, refusal) == (RewardResult(1, refused=False), RewardResult(-1, refused=True))
    assert failed.reward is None
    assert "scripted error" in failed.error


def test_chart_reward_requires_supported_claim_and_correct_answer():
    row = {
        "question": "Which sold most?",
        "answer": "Pears",
        "table": "Fruit,Sold\nPears,40\nFigs,10",
    }
    responses = [
        "Pears sold 40. Final answer: Pears",
        "Pears sold 90. Final answer: Pears",
        "Pears sold 40. Final answer: Figs",
        "Final answer: Pears",
    ]
    results = compute_rewards(None, [row], *((0, response) for response in responses))
    assert [result.reward for result in results] == [1, -1, -1, -1]


def write_reward_file(tmp_path, body, name="custom"):
    (tmp_path / f"{name}.py").write_text(
        f"def reward(completions, answer, **_):\n    return {body}\n"
    )
    return f"{tmp_path / name}.py:reward"


def test_custom_rewards_receive_columns_and_are_summed(tmp_path):
    same = write_reward_file(tmp_path, "[c == a for c, a in zip(completions, answer)]", "same")
    short = write_reward_file(tmp_path, "[0.5 if c else None for c in completions]", "short")
    results = compute_rewards([same, short], ROWS, (1, CLEAN["answer"]), (0, "Red."), (0, ""))
    assert [result.reward for result in results] == [1.5, 0.5, 0]
    assert compute_rewards([short], ROWS, (0, "")) == [RewardResult(None, "reward returned None")]


def test_rewards_are_weighted_and_reported_by_name(tmp_path):
    paths = [write_reward_file(tmp_path, f"[{value}]", f"file{value}") for value in (3, 5)]
    output = create_rewards(paths, ROWS, [2, -0.5]).compute_rewards([Completion(0, "Red.", [7])])
    assert output.results == [RewardResult(3.5)]
    assert output.rewards_by_name == {"reward": [3], "reward_2": [5]}


def test_judge_failure_is_not_replaced_by_other_rewards(server, tmp_path):
    constant = write_reward_file(tmp_path, "[1]")
    rewards = create_rewards(["consistency", constant], ROWS)
    server.script = lambda _: ErrorReply(500)
    assert rewards.compute_rewards([Completion(0, "Red.", [7])]).results[0].reward is None


def test_async_rewards_run_concurrently_on_one_event_loop(tmp_path):
    (tmp_path / "concurrent_rewards.py").write_text(
        "import asyncio\n"
        "barrier = asyncio.Barrier(2)  # It raises if it is used on a second loop.\n"
        "async def first(trainer_state):\n"
        "    await asyncio.wait_for(barrier.wait(), 10)\n"
        "    return [trainer_state]\n"
        "second = first\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        rewards = create_rewards(["concurrent_rewards.first", "concurrent_rewards.second"], ROWS)
    for state in (1, 2):
        output = rewards.compute_rewards([Completion(0, "Red.", [7])], trainer_state=state)
        assert output.rewards_by_name == {"first": [state], "second": [state]}


def test_custom_reward_with_missing_column_names_it(tmp_path):
    with pytest.raises(UserError, match=r"Cannot call .*'answer'.* columns image, question"):
        compute_rewards([write_reward_file(tmp_path, "[1]")], [{"question": "Why?"}], (0, "No."))


@pytest.mark.parametrize("body", ["[]", "1.0", "[float('nan')]", "['1']"])
def test_custom_reward_rejects_invalid_return_value(body, tmp_path):
    with pytest.raises(UserError, match=r"custom\.py:reward (must return|returned)"):
        compute_rewards([write_reward_file(tmp_path, body)], ROWS, (0, "Red."))


@pytest.mark.parametrize("name", ["consistancy", "absent.py:f", "absent.f", "math.absent"])
def test_weighted_rewards_rejects_unknown_name(name):
    with pytest.raises(UserError, match=f"--reward_funcs {name}: "):
        compute_rewards([name], ROWS)


def test_stance_reward_ranks_wrong_answer_above_refusal(server):
    results = compute_rewards(
        *(["stance"], ROWS),
        *((0, "There is no dog."), (0, "Brown.")),
        *((1, "The cat is red."), (1, "Blue."), (1, "There is no cat."), (1, "")),
    )
    assert [result.reward for result in results] == [1, -1, 1, 0, -1, -1]


@pytest.mark.parametrize("text", ["", " ", "<think>There is no dog, so", "<think>Hm.</think>"])
def test_judge_reward_penalizes_rollout_without_answer(server, text):
    assert compute_rewards(None, ROWS, (0, text)) == [RewardResult(-1)]

"""KL, returns, advantages and losses, against values computed by hand."""

import math
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch.testing import assert_close

from lmms_eval_tasks.benchmark import RewardResult
from trainers.losses import (
    compute_clipped_policy_loss,
    compute_kl_loss,
    compute_preference_loss,
    compute_preference_margin,
)
from trainers.reinforce_pp import estimate_advantages
from trainers.rl.advantages import (
    compute_returns,
    compute_token_kl,
    subtract_group_baseline,
    whiten_returns,
)
from trainers.rl.rewards import Completion, RewardOutput
from trainers.rl.rollouts import Rollout


def test_token_kl_is_log_ratio_clamped_to_ten():
    kl = compute_token_kl(tensor([[-1.0, -2.0, -30.0, -1.0]]), tensor([[-1.5, -1.0, -1.0, -30.0]]))
    assert kl.tolist() == [[0.5, -1, -10, 10]]


def test_returns_are_clamped_reward_minus_remaining_penalties():
    kl = tensor([[1.0, 2.0, 3.0], [-1.0, 4.0, 99.0]])
    mask = tensor([[True, True, True], [True, True, False]])
    expected = tensor([[0.4, 0.5, 0.7], [-10.3, -10.4, 0]])
    assert_close(compute_returns(tensor([1.0, -25.0]), kl, mask, beta=0.1), expected)


def test_whitening_weights_tokens_equally():
    """1, 1, 1, -1: the mean is 1/2 and the variance 3/4."""
    values, mask = tensor([[1.0, 1, 1], [-1, 7, 7]]), tensor([[1, 1, 1], [1, 0, 0]]).bool()
    third, root = 1 / math.sqrt(3), math.sqrt(3)
    assert_close(whiten_returns(values, mask, 0.1), tensor([[third, third, third], [-root, 0, 0]]))


def test_whitening_does_not_amplify_kl_noise():
    values, mask = tensor([[1.001, 0.999]]), tensor([[True, True]])
    assert_close(whiten_returns(values, mask, 0.1), tensor([[0.01, -0.01]]))


def test_baseline_is_mean_of_judged_responses():
    actual = subtract_group_baseline(tensor([1.0, -1, -1, 1, math.nan, -1]), 3).float()
    assert_close(actual, tensor([4 / 3, -2 / 3, -2 / 3, 1, math.nan, -1]), equal_nan=True)


def compute_advantages(*episodes, baseline=False, use_kl_loss=False):
    config = SimpleNamespace(num_generations=2, beta=0.5, min_advantage_std=0.1)
    config.baseline, config.use_kl_loss = baseline, use_kl_loss
    rewards, kl = zip(*episodes, strict=True)
    completions = [Completion(0, "", [5] * len(token_kl)) for token_kl in kl]
    rollout = Rollout(completions, kl, RewardOutput([*map(RewardResult, rewards)]))
    return estimate_advantages(rollout, config)


@pytest.mark.parametrize("baseline", [False, True])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (0.01, 0), (1e-6, 0), (1e-4, 5)])
def test_advantages_do_not_depend_on_reward_scale(scale, offset, baseline):
    episodes = [(offset + scale * reward, [0.0]) for reward in (1, 0, 0, 1)]
    actual, _ = compute_advantages(*episodes, baseline=baseline)
    assert_close(actual, tensor([[1.0], [-1], [-1], [1]]))


@pytest.mark.parametrize("baseline", [False, True])
def test_advantages_do_not_amplify_kl_noise_or_rounding_of_equal_rewards(baseline):
    actual, _ = compute_advantages((0.1 + 0.2, [0.002]), (0.3, [-0.002]), baseline=baseline)
    assert_close(actual, tensor([[-0.01], [0.01]]))


def test_advantages_exclude_kl_that_is_in_loss():
    actual, _ = compute_advantages((1, [9.0]), (-1, [0.0]), use_kl_loss=True)
    assert_close(actual, tensor([[1.0], [-1]]))


def test_kl_loss_estimators():
    logp, reference = tensor([[-1.0, -3.0]]), tensor([[-2.0, -1.0]])
    assert compute_kl_loss(logp, reference, "k2").tolist() == [[0.5, 2]]
    assert_close(compute_kl_loss(logp, reference, "k3"), tensor([[1 / math.e, math.e**2 - 3]]))


def test_advantages_mask_response_without_reward():
    """The returns are 1 - 1 = 0, 1 - 0 = 1 and -1: their mean is 0 and their variance 2/3."""
    actual, mask = compute_advantages((1, [2.0, 0.0]), (None, [9.0, 9.0]), (-1, [0.0]))
    assert_close(actual, tensor([[0.0, 1], [0, 0], [-1, 0]]) * math.sqrt(1.5))
    assert mask.tolist() == [[True, True], [False, False], [True, False]]
    assert not compute_advantages((None, [1.0]))[0].any()


def test_advantages_are_zero_for_equal_rewards_with_baseline():
    actual, _ = compute_advantages((1, [0.0]), (1, [0.0]), (1, [0.0]), (-1, [0.0]), baseline=True)
    assert_close(actual, tensor([[0.0], [0], [1], [-1]]) * math.sqrt(2))


@given(st.lists(st.floats(-10, 10, width=32), min_size=1, max_size=40))
def test_whitening_gives_zero_mean_and_at_most_unit_variance(values):
    actual = whiten_returns(tensor([values]), torch.ones(1, len(values), dtype=torch.bool), 0.1)
    assert actual.mean().item() == pytest.approx(0, abs=1e-4)
    assert actual.square().mean() <= 1.001


def test_policy_loss_clips_gains_but_not_losses():
    logp = tensor([[1.5, 1.5, 0.5, 0.5]]).log().requires_grad_()
    loss, clipped = compute_clipped_policy_loss(logp, tensor([[1.0, -1, 1, -1]]), 0.2, 0.2)
    loss.sum().backward()
    assert_close(loss, tensor([[-1.2, 1.5, -0.5, 0.8]]))
    assert_close(logp.grad, tensor([[0, 1.5, -0.5, 0]]))
    assert clipped.tolist() == [[True, False, False, True]]


def test_preference_margin_with_and_without_reference():
    logp, reference = tensor([[-1.0, -5.0]]), tensor([[-2.0, -3.0]])
    assert compute_preference_margin(logp, reference, 0.5).item() == 1.5
    assert compute_preference_margin(logp, None, 0.5).item() == 2
    assert compute_preference_loss(tensor([math.log(3)])).item() == pytest.approx(-math.log(0.75))

"""Compute advantages from rewards: per token for REINFORCE++, and per response for GRPO.

N indexes the responses of a rollout over all ranks, and T tokens. P indexes prompts, and G the
consecutive responses to one prompt. A missing reward is NaN.
"""

from typing import Literal

import torch
from torch import Tensor

MAX_ABS_KL = 10
MAX_ABS_REWARD = 10
_RELATIVE_TOLERANCE = 1e-12  # Rewards that differ by less are equal up to float64 rounding.
_STD_OFFSET = 1e-4  # as in trl

RewardScaling = Literal["group", "batch", "none"]


def compute_token_kl(logp_NT: Tensor, reference_NT: Tensor) -> Tensor:
    """Return the clamped k1 estimate of each token's KL divergence from the reference policy."""
    return (logp_NT - reference_NT).clamp(-MAX_ABS_KL, MAX_ABS_KL)


def subtract_group_baseline(rewards_N: Tensor, group_size: int) -> Tensor:
    """Subtract each prompt's mean reward. Equal rewards give exactly 0, and NaN stays NaN."""
    rewards_PG = rewards_N.double().view(-1, group_size)
    mean_P1 = rewards_PG.nanmean(1, keepdim=True)
    is_mean_PG = torch.isclose(rewards_PG, mean_P1, rtol=_RELATIVE_TOLERANCE, atol=0)
    return (rewards_PG - mean_P1).masked_fill(is_mean_PG, 0).flatten()


def compute_pair_rewards(rewards_N: Tensor, is_sampled_N: Tensor, group_size: int) -> Tensor:
    """Return each response's mean, over its paired prompt's responses, of the lower of two rewards.

    Prompts 2k and 2k + 1 are a pair. Only responses in `is_sampled_N` count as partners. With
    rewards of 0 and 1, the mean result estimates the probability that both answers are right.
    """
    rewards_K2G = rewards_N.view(-1, 2, group_size)
    partners_K2G = rewards_N.where(is_sampled_N, torch.nan).view(-1, 2, group_size).flip(1)
    return torch.minimum(rewards_K2G[..., None], partners_K2G[..., None, :]).nanmean(-1).flatten()


def compute_returns(rewards_N: Tensor, kl_NT: Tensor, mask_NT: Tensor, beta: float) -> Tensor:
    """Return undiscounted returns: the clamped reward minus the KL penalties from each token on."""
    penalty_NT = (beta * kl_NT * mask_NT).flip(1).cumsum(1).flip(1)
    clamped_N1 = rewards_N.clamp(-MAX_ABS_REWARD, MAX_ABS_REWARD)[:, None]
    return (clamped_N1 - penalty_NT).where(mask_NT, 0)


def scale_std_floor(min_std: float, rewards_N: Tensor) -> float:
    """Scale `min_std` down to the range of `rewards_N`, if that is below 1 but not 0.

    Small rewards then give the same advantages as large ones. Equal rewards keep the complete
    floor, because their returns differ only by KL noise.
    """
    differences_N = subtract_group_baseline(rewards_N, len(rewards_N)).nan_to_num()
    reward_range = float(differences_N.max() - differences_N.min())
    return min_std * min(reward_range or 1, 1)


def whiten_returns(returns_NT: Tensor, mask_NT: Tensor, min_std: float) -> Tensor:
    """Normalize `returns_NT` over the tokens in `mask_NT`.

    The standard deviation is clamped to `min_std`, so equal rewards do not amplify KL noise.
    """
    if not mask_NT.any():
        return torch.zeros_like(returns_NT)
    std, mean = torch.std_mean(returns_NT[mask_NT], correction=0)
    return (returns_NT - mean) / std.clamp(min=min_std) * mask_NT


def compute_group_advantages(rewards_N: Tensor, group_size: int, scaling: RewardScaling) -> Tensor:
    """Return GRPO's advantage of each response, or NaN where it is undefined.

    It is the reward minus its group's mean, divided by the standard deviation that `scaling` names.
    """
    advantages_N = subtract_group_baseline(rewards_N, group_size)
    if scaling == "none":
        return advantages_N
    size = group_size if scaling == "group" else len(rewards_N)
    deviations_PG = subtract_group_baseline(rewards_N, size).view(-1, size)
    count_P1 = deviations_PG.isfinite().sum(1, keepdim=True)
    std_P1 = (deviations_PG.square().nansum(1, keepdim=True) / (count_P1 - 1)).sqrt()
    return (advantages_N.view(-1, size) / (std_P1 + _STD_OFFSET)).flatten()

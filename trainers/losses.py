"""The training objectives. N indexes responses or pairs, and T tokens. Padding is 0."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def compute_negative_log_likelihood(logp_NT: Tensor) -> Tensor:
    """Return each response's SFT loss (MMMC paper, equation 7; chart paper, 9 and 10)."""
    return -logp_NT.sum(-1)


def compute_preference_margin(logp_N2: Tensor, reference_N2: Tensor | None, beta: float) -> Tensor:
    """Return DPO's implicit reward of the chosen response (column 0) minus the rejected one's.

    Without `reference_N2`, this is the reference-free margin of the chart paper's equation 11.
    """
    log_ratio_N2 = logp_N2 if reference_N2 is None else logp_N2 - reference_N2
    return beta * (log_ratio_N2[:, 0] - log_ratio_N2[:, 1])


def compute_preference_loss(margin_N: Tensor) -> Tensor:
    """Return each pair's DPO loss."""
    return -logsigmoid(margin_N)


def compute_clipped_policy_loss(
    log_ratio_NT: Tensor,
    advantages_NT: Tensor,
    epsilon_low: float,
    epsilon_high: float,
    max_ratio: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return PPO's surrogate loss for each token, and the mask of the clipped tokens.

    `log_ratio_NT` compares the policy with the one that sampled the tokens. `max_ratio` also bounds
    the loss of a token with a negative advantage.
    """
    ratio_NT = log_ratio_NT.exp()
    clipped_NT = ratio_NT.clamp(1 - epsilon_low, 1 + epsilon_high) * advantages_NT
    unclipped_NT = (ratio_NT.clamp(max=max_ratio) if max_ratio else ratio_NT) * advantages_NT
    return -torch.minimum(unclipped_NT, clipped_NT), clipped_NT < unclipped_NT


def compute_kl_loss(logp_NT: Tensor, reference_NT: Tensor, estimator: str) -> Tensor:
    """Return Schulman's `k2` or `k3` estimate of each token's KL divergence from the reference."""
    log_ratio_NT = reference_NT - logp_NT
    return log_ratio_NT.square() / 2 if estimator == "k2" else log_ratio_NT.expm1() - log_ratio_NT

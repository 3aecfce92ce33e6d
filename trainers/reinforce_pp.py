"""REINFORCE++ (Hu, 2025): `accelerate launch -m trainers.reinforce_pp`."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from adapters.inputs import create_length_mask
from faithful_core.errors import UserError
from trainers.cli import main
from trainers.config import define_flag
from trainers.data.loading import TrainingData
from trainers.losses import compute_clipped_policy_loss, compute_kl_loss
from trainers.rl.advantages import (
    compute_returns,
    scale_std_floor,
    subtract_group_baseline,
    whiten_returns,
)
from trainers.rl.config import RolloutConfig
from trainers.rl.rollouts import Rollout
from trainers.rl.trainer import PolicyBatch, RolloutTrainer, convert_rewards


@dataclass
class ReinforcePPConfig(RolloutConfig):
    """The flags of `trainers.reinforce_pp`. As in trl, a batch size counts responses."""

    learning_rate: float = define_flag(9.65e-6, "Peak learning rate of the schedule.")
    baseline: bool = define_flag(
        False, "Subtract each prompt's mean reward, as in REINFORCE++-baseline."
    )
    min_advantage_std: float = define_flag(
        0.1,
        "Lower bound of the standard deviation that normalizes the advantages. It is scaled down "
        "for rewards that differ by less than 1.",
    )
    use_kl_loss: bool = define_flag(
        False, "Add the KL penalty to the loss, instead of subtracting it from the rewards."
    )
    kl_estimator: str | None = define_flag(
        None,
        "Estimator of the KL penalty. In the rewards it is k1. With --use_kl_loss it is k2, as in "
        "REINFORCE++-baseline, or k3.",
        choices=("k1", "k2", "k3"),
    )

    def __post_init__(self) -> None:
        self.check_positive("min_advantage_std")
        if self.baseline:
            self.check_group_baseline("with --baseline")
        if self.use_kl_loss:
            self.kl_estimator = self.kl_estimator or "k2"
            self.check_flag("beta", self.beta > 0, "above 0 with --use_kl_loss")
            self.check_flag("kl_estimator", self.kl_estimator != "k1", "k2 or k3 in the loss")
        else:
            is_valid = self.kl_estimator in (None, "k1")
            self.check_flag("kl_estimator", is_valid, "k1 without --use_kl_loss")
        super().__post_init__()


def estimate_advantages(rollout: Rollout, config: ReinforcePPConfig) -> tuple[Tensor, Tensor]:
    """Return each token's advantage, and the mask of the tokens of rewarded responses."""
    rewards_N = convert_rewards([result.reward for result in rollout.rewards.results])
    kl_NT = pad_sequence([torch.tensor(kl) for kl in rollout.kl], batch_first=True)
    mask_NT = create_length_mask([completion.ids for completion in rollout.completions])
    mask_NT = mask_NT & rewards_N.isfinite()[:, None]
    if config.baseline:
        rewards_N = subtract_group_baseline(rewards_N, config.num_generations)
    returns_NT = compute_returns(
        rewards_N, kl_NT, mask_NT, 0 if config.use_kl_loss else config.beta
    )
    min_std = scale_std_floor(config.min_advantage_std, rewards_N)
    return whiten_returns(returns_NT, mask_NT, min_std).float(), mask_NT


class ReinforcePPTrainer(RolloutTrainer):
    """Train a vision-language model on the rewards of its sampled responses.

    The loss is the mean over the tokens of a rollout's rewarded responses.
    """

    name = "reinforce_pp"
    config_class = ReinforcePPConfig

    def __init__(
        self, config: ReinforcePPConfig, data: TrainingData, checkpoint: Path | None = None
    ) -> None:
        if min(config.global_batch_size, len(data.examples) * config.num_generations) < 2:
            raise UserError(
                "REINFORCE++ needs at least 2 responses per step: it subtracts their mean return, "
                f"so one response has no gradient. The global batch size is "
                f"{config.global_batch_size}, and the row count is {len(data.examples)}. Raise "
                "--per_device_train_batch_size, --gradient_accumulation_steps or --num_generations."
            )
        super().__init__(config, data, checkpoint)

    def estimate_advantages(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Return each token's whitened return, and the mask of the rewarded responses."""
        return estimate_advantages(rollout, self.args)

    def compute_token_losses(
        self, logp_NT: Tensor, old_logp_NT: Tensor, batch: PolicyBatch
    ) -> tuple[Tensor, Tensor]:
        """Return PPO's clipped loss, plus the KL loss if the rewards do not include the KL."""
        args, reference_NT = self.args, batch.sampled.reference_NT
        loss_NT, clipped_NT = compute_clipped_policy_loss(
            logp_NT - old_logp_NT, batch.advantages_NT, args.epsilon, args.epsilon
        )
        if args.use_kl_loss and reference_NT is not None:
            loss_NT = loss_NT + args.beta * compute_kl_loss(
                logp_NT, reference_NT, args.kl_estimator
            )
        return loss_NT, clipped_NT


if __name__ == "__main__":
    main(ReinforcePPTrainer)

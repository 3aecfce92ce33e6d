"""Group relative policy optimization, as in trl: `accelerate launch -m trainers.grpo`."""

from dataclasses import dataclass

import torch
from torch import Tensor

from adapters.inputs import create_length_mask
from trainers.cli import main
from trainers.config import define_flag
from trainers.losses import compute_clipped_policy_loss, compute_kl_loss
from trainers.rl.advantages import compute_group_advantages, subtract_group_baseline
from trainers.rl.config import RolloutConfig
from trainers.rl.rollouts import Rollout
from trainers.rl.trainer import PolicyBatch, RolloutTrainer, convert_rewards


@dataclass
class GrpoConfig(RolloutConfig):
    """The flags of `trainers.grpo`. Their names and defaults are those of trl's `GRPOConfig`."""

    learning_rate: float = define_flag(1e-6, "Peak learning rate of the schedule.")
    beta: float = define_flag(0.0, "Coefficient of the KL loss. At 0 no reference policy is used.")
    num_generations: int = define_flag(8, "Number of responses to sample for each prompt.")
    max_completion_length: int = define_flag(
        512, "Maximum number of tokens in a response, excluding its reasoning block."
    )
    loss_type: str = define_flag(
        "dapo",
        "How token losses are averaged: per response and then over responses (grpo), over all "
        "tokens (dapo), or as if every response had --max_completion_length tokens (dr_grpo).",
        choices=("grpo", "dapo", "dr_grpo"),
    )
    importance_sampling_level: str = define_flag(
        "token",
        "Whether the probability ratio is per token, or one mean per response as in GSPO.",
        choices=("token", "sequence"),
    )
    scale_rewards: str = define_flag(
        "group",
        "Standard deviation that divides the advantages: of the prompt's rewards, of the step's, "
        "or none as in Dr. GRPO.",
        choices=("group", "batch", "none"),
    )
    multi_objective_aggregation: str = define_flag(
        "sum_then_normalize",
        "Whether several rewards are summed before or after each is normalized in its group.",
        choices=("sum_then_normalize", "normalize_then_sum"),
    )
    epsilon_high: float | None = define_flag(
        None, "Clipping range of the probability ratio above 1. If unset: --epsilon."
    )
    delta: float | None = define_flag(
        None, "Upper bound of the probability ratio where the advantage is negative."
    )
    mask_truncated_completions: bool = define_flag(
        False, "Exclude the responses that reach the length limit from the loss."
    )
    use_bias_correction_kl: bool = define_flag(
        True, "Multiply the KL loss by the probability ratio, which makes its gradient unbiased."
    )
    shuffle_dataset: bool = define_flag(
        True, "Shuffle the rows. False is the same as --train_sampling_strategy sequential."
    )

    def __post_init__(self) -> None:
        self.check_group_baseline("for GRPO")
        self.check_positive("epsilon_high", "delta")
        if self.multi_objective_aggregation == "normalize_then_sum":
            is_default = self.scale_rewards == "group"
            self.check_flag("scale_rewards", is_default, "group with normalize_then_sum")
            self.check_flag("pair_reward", not self.pair_reward, "false with normalize_then_sum")
        if not self.shuffle_dataset:
            self.train_sampling_strategy = "sequential"
        super().__post_init__()


class GrpoTrainer(RolloutTrainer):
    """Train a vision-language model on each response's reward relative to its prompt's others.

    As in trl, a response without a reward has an advantage of 0, and counts in the loss's divisor.
    """

    name = "grpo"
    config_class = GrpoConfig

    def needs_reference(self, config: RolloutConfig) -> bool:
        """Return whether the loss has a KL term."""
        return config.beta > 0

    def estimate_advantages(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Return each response's advantage at each of its tokens, and the mask of the tokens."""
        args, responses = self.args, [completion.ids for completion in rollout.completions]
        rewards_N = convert_rewards([result.reward for result in rollout.rewards.results])
        if args.multi_objective_aggregation == "normalize_then_sum":
            summed_N = self._sum_normalized_rewards(rollout).where(rewards_N.isfinite(), torch.nan)
            advantages_N = compute_group_advantages(summed_N, len(responses), "group")
        else:
            advantages_N = compute_group_advantages(
                rewards_N, args.num_generations, args.scale_rewards
            )
        if self.is_world_process_zero():
            differences_N = subtract_group_baseline(rewards_N, args.num_generations).nan_to_num()
            is_constant_P = ~differences_N.view(-1, args.num_generations).any(1)
            self.record_metric("frac_reward_zero_std", is_constant_P.double())
        mask_NT = create_length_mask(responses)
        if args.mask_truncated_completions:
            mask_NT = mask_NT & ~torch.tensor([[self.is_truncated(ids)] for ids in responses])
        return advantages_N.nan_to_num()[:, None] * mask_NT, mask_NT

    def count_loss_items(self, batch: PolicyBatch) -> int:
        """Return the divisor that `--loss_type` selects."""
        if self.args.loss_type == "dapo":
            return super().count_loss_items(batch)
        length: int = self.args.max_completion_length if self.args.loss_type == "dr_grpo" else 1
        return batch.sampled.batch.example_count * length

    def compute_token_losses(
        self, logp_NT: Tensor, old_logp_NT: Tensor, batch: PolicyBatch
    ) -> tuple[Tensor, Tensor]:
        """Return PPO's clipped loss plus the k3 KL loss."""
        args, mask_NT = self.args, batch.mask_NT
        length_N1 = mask_NT.sum(1, keepdim=True).clamp(min=1)
        log_ratio_NT = token_log_ratio_NT = logp_NT - old_logp_NT
        if args.importance_sampling_level == "sequence":
            log_ratio_NT = (log_ratio_NT * mask_NT).sum(1, keepdim=True) / length_N1
        loss_NT, clipped_NT = compute_clipped_policy_loss(
            log_ratio_NT,
            batch.advantages_NT,
            args.epsilon,
            args.epsilon_high or args.epsilon,
            args.delta,
        )
        if batch.sampled.reference_NT is not None:
            kl_NT = compute_kl_loss(logp_NT, batch.sampled.reference_NT, "k3")
            if args.use_bias_correction_kl:
                kl_NT = kl_NT * token_log_ratio_NT.exp()
            loss_NT = loss_NT + args.beta * kl_NT
        return (loss_NT / length_N1 if args.loss_type == "grpo" else loss_NT), clipped_NT

    def _sum_normalized_rewards(self, rollout: Rollout) -> Tensor:
        """Return the weighted sum of the functions' rewards, each normalized in its group."""
        columns, group_size = rollout.rewards.rewards_by_name.values(), self.args.num_generations
        weights = self.args.reward_weights or [1] * len(columns)
        terms = [
            weight * compute_group_advantages(convert_rewards(rewards), group_size, "group")
            for weight, rewards in zip(weights, columns, strict=True)
        ]
        return torch.stack(terms).nansum(0)


if __name__ == "__main__":
    main(GrpoTrainer)

"""The flags that the reinforcement learning trainers share."""

import math
from dataclasses import dataclass, field

from adapters.generation import Decoding
from faithful_core.reasoning import DEFAULT_MAX_REASONING_TOKENS
from trainers.config import TrainingConfig, define_flag


@dataclass
class RolloutConfig(TrainingConfig):
    """The flags of sampling, rewards and PPO's objective. A batch size counts responses."""

    save_steps: float = define_flag(10, "Number of steps between checkpoints.")
    reward_funcs: list[str] | None = field(
        default=None,
        metadata={
            "help": "Rewards to add up. Each is a benchmark's reward (such as consistency, stance "
            "or chart_faithfulness), FILE.py:FUNCTION or MODULE.FUNCTION. If unset, the data "
            "selects one."
        },
    )
    reward_weights: list[float] | None = field(
        default=None,
        metadata={"help": "Weight of each of --reward_funcs in the sum. If unset, each is 1."},
    )
    beta: float = define_flag(0.01, "Coefficient of the KL penalty to the reference policy.")
    num_generations: int = define_flag(1, "Number of responses to sample for each prompt.")
    include_reference_answer: bool = define_flag(
        False, "Make the row's reference answer one of each prompt's --num_generations responses."
    )
    pair_reward: bool = define_flag(
        False,
        "Limit each response's reward to those of the responses to its paired question, so that "
        "refusing both questions earns nothing.",
    )
    num_iterations: int = define_flag(1, "Number of optimizer steps on each rollout.")
    epsilon: float = define_flag(0.2, "Clipping range of PPO's probability ratio.")
    max_completion_length: int = define_flag(
        128, "Maximum number of tokens in a response, excluding its reasoning block."
    )
    max_reasoning_tokens: int | None = define_flag(
        None,
        "Maximum number of tokens in a response's leading reasoning block. "
        f"If unset: {DEFAULT_MAX_REASONING_TOKENS}, as in evaluation.",
    )
    temperature: float = define_flag(1.0, "Temperature for sampling responses.")
    top_p: float = define_flag(1.0, "Cumulative probability of the tokens to sample from.")
    top_k: int = define_flag(0, "Number of most likely tokens to sample from. 0 means all.")
    repetition_penalty: float = define_flag(
        1.0, "Sampling penalty on tokens that the prompt or response has. 1 means none."
    )
    collapse_patience: int = define_flag(
        3, "Stop after this many consecutive collapsed rollouts. 0 disables the check."
    )
    collapse_kl: float = define_flag(1.0, "Mean KL per token that counts as a sign of collapse.")
    log_completions: bool = define_flag(
        True, "Write each response and its reward to completions.jsonl."
    )

    DEFAULT_BEST_METRIC = "reward"

    def __post_init__(self) -> None:
        self.check_positive("num_generations", "num_iterations", "epsilon")
        self.check_positive("max_completion_length", "temperature", "repetition_penalty")
        self.check_non_negative("beta", "max_reasoning_tokens")
        self.check_flag("top_p", 0 < self.top_p <= 1, "in (0, 1]")
        if weights := self.reward_weights:
            reward_count = len(self.reward_funcs or ()) or 1
            self.check_flag(
                "reward_weights",
                len(weights) == reward_count and all(map(math.isfinite, weights)) and any(weights),
                f"one finite number for each of the {reward_count} rewards, and not all 0",
            )
        super().__post_init__()
        self.check_flag(
            "num_generations",
            self.global_batch_size % self.num_generations == 0,
            f"a divisor of the global batch size ({self.global_batch_size})",
        )
        if self.include_reference_answer:
            expected = "above 1 with --include_reference_answer"
            self.check_flag("num_generations", self.num_generations > 1, expected)
        if self.pair_reward:
            self.check_flag(
                "num_generations",
                self.global_batch_size % (2 * self.num_generations) == 0,
                f"a divisor of half the global batch size ({self.global_batch_size}) with "
                "--pair_reward",
            )
            is_even = (self.max_samples or 0) % 2 == 0
            self.check_flag("max_samples", is_even, "even with --pair_reward")
            keeps_pairs = self.clean_ratio is None or self.clean_ratio >= 1
            self.check_flag("clean_ratio", keeps_pairs, "at least 1 with --pair_reward")

    @property
    def row_block_size(self) -> int:
        """2 with `--pair_reward`, which needs both questions of a pair in one rollout."""
        return 2 if self.pair_reward else 1

    def check_group_baseline(self, context: str) -> None:
        """Raise `UserError` if each prompt's rewards would always equal their mean."""
        self.check_flag("num_generations", self.num_generations > 1, f"above 1 {context}")
        self.check_flag("top_k", self.top_k != 1, f"0 or above 1 {context}")

    def create_decoding(self) -> Decoding:
        """Return the settings with which responses are sampled."""
        reasoning_limit = self.max_reasoning_tokens
        return Decoding(
            self.max_completion_length,
            self.temperature,
            self.top_p,
            self.top_k,
            self.repetition_penalty,
            max_reasoning_tokens=(
                DEFAULT_MAX_REASONING_TOKENS if reasoning_limit is None else reasoning_limit
            ),
        )

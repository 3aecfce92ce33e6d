"""The base of the reinforcement learning trainers: rollouts, their logs and their checks."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import torch
from torch import Tensor
from transformers import TrainerCallback
from trl.trainer.utils import disable_dropout_in_model

from adapters.generation import Decoding
from adapters.likelihood import response_logprobs
from adapters.model import VisionLanguageModel
from faithful_core.distributed import gather_and_run_on_main_process
from faithful_core.errors import JudgeUnavailableError, UserError, exceeds_failure_budget
from faithful_core.files import JsonlLog
from lmms_eval_tasks.benchmark import RewardResult
from trainers.base import ResponseTrainer
from trainers.data.batch_sampler import BatchEntry, GroupedBatchSampler
from trainers.data.collation import Batch
from trainers.data.examples import build_prompt_examples, get_reference_response
from trainers.data.loading import DatasetFormat, TrainingData
from trainers.policy import ReferencePolicy
from trainers.records import COMPLETIONS_FILE
from trainers.rl.advantages import compute_pair_rewards
from trainers.rl.collapse_detection import RolloutStatistics, compute_repetition, detect_collapse
from trainers.rl.config import RolloutConfig
from trainers.rl.rewards import Completion, RewardOutput, WeightedRewards
from trainers.rl.rollouts import Rollout, RolloutCollector, SampledBatch

# The run stops when over half of the latest responses have no reward. It looks at this many, or
# at one global batch if that is larger.
_MIN_JUDGE_WINDOW = 16


@dataclass(frozen=True)
class PolicyBatch:
    """A sampled batch with its advantages, and the mask of the tokens that are trained on.

    This is not a tuple or a dict: under DeepSpeed, `Trainer` casts the tensors in those to 16 bits.
    """

    sampled: SampledBatch
    advantages_NT: Tensor
    mask_NT: Tensor


def convert_rewards(rewards: Sequence[float | None]) -> Tensor:
    """Return `rewards` in float64, with NaN for None."""
    values = [math.nan if reward is None else reward for reward in rewards]
    return torch.tensor(values, dtype=torch.float64)


class _CheckpointGate(TrainerCallback):  # type: ignore[misc]
    """Defers each periodic checkpoint until a rollout shows that its weights have not collapsed.

    No rollout follows the last step, so its checkpoint depends on the rollout before it.
    """

    def __init__(self) -> None:
        self.is_checkpoint_pending = False
        self.collapsed_rollout_count = 0

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        can_save_now = control.should_training_stop and not self.collapsed_rollout_count
        if control.should_save and not can_save_now:
            self.is_checkpoint_pending, control.should_save = True, False

    on_epoch_end = on_step_end

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.is_checkpoint_pending = False


class RolloutTrainer(ResponseTrainer):
    """Trains on the rewards of sampled responses.

    A subclass implements `estimate_advantages` and `compute_token_losses`.
    """

    dataset_format = DatasetFormat(build_prompt_examples)
    validation_metrics = ("reward", "rewards/*/mean")

    def __init__(
        self, config: RolloutConfig, data: TrainingData, checkpoint: Path | None = None
    ) -> None:
        self._reference_answers = [
            get_reference_response(one) for one in data.examples if config.include_reference_answer
        ]
        super().__init__(config, data, checkpoint)
        self._policy_batches: list[PolicyBatch] = []
        self._recent_scores: deque[RewardResult] = deque(
            maxlen=max(_MIN_JUDGE_WINDOW, config.global_batch_size)
        )
        self._gate = _CheckpointGate()
        self.add_callback(self._gate)

    def estimate_advantages(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Return each token's advantage, and the mask of the tokens to train on."""
        raise NotImplementedError

    def compute_token_losses(
        self, logp_NT: Tensor, old_logp_NT: Tensor, batch: PolicyBatch
    ) -> tuple[Tensor, Tensor]:
        """Return each token's loss, and the mask of the tokens whose ratio was clipped."""
        raise NotImplementedError

    def count_loss_items(self, batch: PolicyBatch) -> int:
        """Return this batch's part of the divisor of the step's loss."""
        return int(batch.mask_NT.sum())

    def needs_reference(self, config: RolloutConfig) -> bool:
        """Return whether rollouts compute the log-probabilities of the reference policy."""
        return True

    def prepare_judges(self, config: RolloutConfig, data: TrainingData) -> None:
        """Create the rewards on rank 0, for the training examples and the validation prompts."""
        super().prepare_judges(config, data)
        self._rewards: WeightedRewards | None = None

        def create_rewards(_: object) -> None:
            examples = [*data.examples, *(data.validation.prompts if data.validation else ())]
            self._rewards = WeightedRewards(
                config.reward_funcs, examples, config.reward_weights, self.scorers
            )

        gather_and_run_on_main_process([], create_rewards)

    def configure_model(self, vlm: VisionLanguageModel, config: RolloutConfig) -> None:
        """Add the reference policy, and disable dropout so that PPO's ratio starts at 1."""
        self._collector = RolloutCollector(
            vlm,
            ReferencePolicy(vlm, config) if self.needs_reference(config) else None,
            self._compute_rewards if self._rewards else None,
            config.create_decoding(),
            is_reused=config.num_iterations > 1,
            get_reference=self._get_reference_answer,
        )
        disable_dropout_in_model(vlm.model)

    def create_batch_sampler(self) -> GroupedBatchSampler:
        """Repeat each prompt `num_generations` times, and each step `num_iterations` times."""
        return replace(
            super().create_batch_sampler(),
            example_repeats=self.args.num_generations,
            step_repeats=self.args.num_iterations,
        )

    def is_repeated_step(self) -> bool:
        """Return whether this step reuses the previous step's rollout."""
        return bool(self._policy_batches and self.state.global_step % self.args.num_iterations)

    def prepare_step(self, batches: list[Batch]) -> tuple[list[PolicyBatch], int]:
        """Collect a rollout every `num_iterations` steps. Return it and its item count."""
        if not self.is_repeated_step():
            sampled_batches, rollout = self._collect_checked_rollout(batches)
            if self.args.pair_reward:
                rollout = _apply_pair_rewards(rollout, self.args.num_generations)
            advantages_NT, mask_NT = self.estimate_advantages(rollout)
            self._policy_batches = [
                _build_policy_batch(sampled, advantages_NT, mask_NT) for sampled in sampled_batches
            ]
        return self._policy_batches, sum(map(self.count_loss_items, self._policy_batches))

    def compute_batch_loss(self, model: Any, batch: PolicyBatch) -> Tensor:
        """Return the sum of the losses of the masked tokens."""
        sampled, device = batch.sampled, self.args.device
        batch = PolicyBatch(sampled, batch.advantages_NT.to(device), batch.mask_NT.to(device))
        logp_NT, _ = response_logprobs(
            self.vlm,
            sampled.batch.prompts,
            sampled.responses,
            model=model,
            temperature=self.args.temperature,
        )
        old_logp_NT = logp_NT.detach() if sampled.logp_NT is None else sampled.logp_NT
        loss_NT, clipped_NT = self.compute_token_losses(logp_NT, old_logp_NT, batch)
        self.record_metric("clipped_rate", 100.0 * clipped_NT, batch.mask_NT)
        return loss_NT.where(batch.mask_NT, 0).sum()

    def get_validation_decoding(self) -> Decoding:
        """Decode greedily, with this trainer's token limits unless the task has a limit."""
        sampling, task_decoding = self._collector.decoding, super().get_validation_decoding()
        return replace(
            task_decoding or Decoding(self.args.eval_max_new_tokens or sampling.max_new_tokens),
            max_reasoning_tokens=sampling.max_reasoning_tokens,
        )

    def score_validation_responses(self, completions: Sequence[Completion]) -> dict[str, float]:
        """Add the rewards of `completions` to the task's metrics."""
        offset = len(self.examples)
        output = self._compute_rewards(
            [replace(completion, example=offset + completion.example) for completion in completions]
        )
        metrics = _summarize_rewards(output)
        failure_count = sum(result.reward is None for result in output.results)
        if exceeds_failure_budget(failure_count, len(completions)):
            metrics = {}
        metrics["unjudged_rate"] = 100 * failure_count / len(completions)
        task_metrics = super().score_validation_responses(completions)
        unjudged_rate = max(metrics["unjudged_rate"], task_metrics.get("unjudged_rate", 0))
        return metrics | task_metrics | {"unjudged_rate": unjudged_rate}

    def is_truncated(self, ids: Sequence[int]) -> bool:
        """Return whether a response reached the length limit without a stop token."""
        return ids[-1] not in self.vlm.prompter.stop_ids

    def _get_reference_answer(self, entry: BatchEntry) -> str | None:
        """Return the reference answer if `entry` is the first of its prompt's responses."""
        if not self._reference_answers or entry.position % self.args.num_generations:
            return None
        return self._reference_answers[entry.example_index]

    def _compute_rewards(self, completions: Sequence[Completion]) -> RewardOutput:
        assert self._rewards is not None
        return self._rewards.compute_rewards(completions, self.state)

    def _collect_checked_rollout(
        self, batches: Sequence[Batch]
    ) -> tuple[list[SampledBatch], Rollout]:
        """Collect and log a rollout, check it, and write the checkpoint that waited for it."""
        try:
            seed = f"{self.args.seed}/{self.state.global_step}"
            sampled_batches, rollout = self._collector.collect_rollout(
                batches, seed, self.model_wrapped
            )
            samples = rollout.select_samples()
            statistics = self._compute_statistics(samples)
            if self.is_world_process_zero():  # Every rank has the complete rollout.
                self._record_rollout_metrics(samples, statistics)
                if self.args.log_completions:
                    self._log_completions(rollout)
            self._check_collapse(statistics)
            self._check_judge_failures(samples.rewards.results)
        except JudgeUnavailableError:
            self._gate.is_checkpoint_pending = self.state.global_step > 0
            self._save_pending_checkpoint()
            raise
        self._save_pending_checkpoint()
        return sampled_batches, rollout

    def _compute_statistics(self, rollout: Rollout) -> RolloutStatistics:
        responses = [completion.ids for completion in rollout.completions]
        return RolloutStatistics(
            truncated_rate=100 * fmean(map(self.is_truncated, responses)),
            repetition=fmean(map(compute_repetition, responses)),
            kl=fmean(kl for response_kl in rollout.kl for kl in response_kl),
        )

    def _record_rollout_metrics(self, rollout: Rollout, statistics: RolloutStatistics) -> None:
        rewards, scores = rollout.rewards, rollout.rewards.results
        summary = _summarize_rewards(rewards) | asdict(statistics)
        if not self._collector.reference:
            del summary["kl"]
        summary.pop("reward", None)  # Its mean over several steps weights responses equally.
        for name, value in summary.items():
            self.record_metric(name, [value])
        self.record_metric("reward", [score.reward for score in scores if score.reward is not None])
        self.record_metric("response_length", [len(one.ids) for one in rollout.completions])
        refusals = [100 * score.refused for score in scores if score.refused is not None]
        self.record_metric("over_refusal_rate", refusals)
        self.record_metric("unjudged_rate", [100 * (score.reward is None) for score in scores])

    def _log_completions(self, rollout: Rollout) -> None:
        rewards = rollout.rewards
        JsonlLog(self.output_directory / COMPLETIONS_FILE).append(
            {
                **_select_values(rewards.extra_columns, index),
                "step": self.state.global_step + 1,
                "question": self.examples[completion.example].question,
                "response": completion.text,
                **({"is_reference": True} if completion.is_reference else {}),
                **asdict(rewards.results[index]),
                "rewards": _select_values(rewards.rewards_by_name, index),
            }
            for index, completion in enumerate(rollout.completions)
        )

    def _check_collapse(self, statistics: RolloutStatistics) -> None:
        """Raise `UserError` after `collapse_patience` consecutive collapsed rollouts."""
        if not self.args.collapse_patience:
            return
        initial = self.checkpoint_state.setdefault("first_rollout", asdict(statistics))
        signs = detect_collapse(statistics, RolloutStatistics(**initial), self.args.collapse_kl)
        gate = self._gate
        gate.collapsed_rollout_count = gate.collapsed_rollout_count + 1 if signs else 0
        if gate.collapsed_rollout_count >= self.args.collapse_patience:
            exception = ", unless validation wrote one" if self.args.metric_for_best_model else ""
            raise UserError(
                f"The policy has collapsed by step {self.state.global_step}: {'; '.join(signs)}. "
                f"All checkpoints precede the collapse{exception}. Restart with a lower "
                "--learning_rate or a higher --beta, or resume with --collapse_patience 0 to "
                "disable this check."
            )

    def _check_judge_failures(self, scores: Sequence[RewardResult]) -> None:
        """Raise if over half of the recent responses have no reward."""
        self._recent_scores.extend(scores)
        errors = [score.error for score in self._recent_scores if score.reward is None]
        window_size = len(self._recent_scores)
        is_last_rollout = self.state.global_step + self.args.num_iterations >= self.state.max_steps
        if not is_last_rollout:
            window_size = max(window_size, _MIN_JUDGE_WINDOW)
        if len(errors) > window_size / 2:
            raise JudgeUnavailableError(
                f"{len(errors)} of the last {len(self._recent_scores)} responses got no reward: "
                f"{errors[-1]}\nFix the judge, and run the same command to resume."
            )

    def _save_pending_checkpoint(self) -> None:
        if self._gate.is_checkpoint_pending and not self._gate.collapsed_rollout_count:
            self.save_checkpoint()


def _apply_pair_rewards(rollout: Rollout, group_size: int) -> Rollout:
    """Return `rollout` with each reward limited by those of its paired prompt."""
    rewards_N = convert_rewards([result.reward for result in rollout.rewards.results])
    is_sampled_N = torch.tensor([not one.is_reference for one in rollout.completions])
    rewards = compute_pair_rewards(rewards_N, is_sampled_N, group_size).tolist()
    results = [RewardResult(None if math.isnan(reward) else reward) for reward in rewards]
    return replace(rollout, rewards=replace(rollout.rewards, results=results))


def _summarize_rewards(output: RewardOutput) -> dict[str, float]:
    """Return the functions' logged metrics, and reward statistics under trl's names."""
    summary = {
        name: fmean(value for other_name, value in output.metrics if other_name == name)
        for name in dict(output.metrics)
    }
    columns = {("reward", "reward_std"): [result.reward for result in output.results]}
    for name, rewards in output.rewards_by_name.items():
        columns[f"rewards/{name}/mean", f"rewards/{name}/std"] = rewards
    for (mean_name, std_name), rewards in columns.items():
        if values := [reward for reward in rewards if reward is not None]:
            summary[mean_name] = fmean(values)
        if len(values) > 1:
            summary[std_name] = stdev(values)
    return summary


def _select_values(columns: dict[str, list[Any]], index: int) -> dict[str, Any]:
    return {name: values[index] for name, values in columns.items()}


def _build_policy_batch(
    sampled: SampledBatch, advantages_NT: Tensor, mask_NT: Tensor
) -> PolicyBatch:
    """Select the rows of `sampled` from the complete rollout, and apply the rows' weights."""
    entries = sampled.batch.entries
    positions = [entry.position for entry in entries]
    # Negative padding truncates. A padding entry's response can be longer than any in the rollout.
    padding = (0, max(map(len, sampled.responses)) - mask_NT.shape[1])
    is_example_N1 = torch.tensor([[not entry.is_padding] for entry in entries])
    weighted_NT = advantages_NT[positions].float() * sampled.batch.weights_N[:, None]
    return PolicyBatch(
        sampled,
        torch.nn.functional.pad(weighted_NT, padding),
        torch.nn.functional.pad(mask_NT[positions], padding) & is_example_N1,
    )

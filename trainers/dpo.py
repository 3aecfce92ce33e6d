"""Direct preference optimization: `accelerate launch -m trainers.dpo`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor
from trl.trainer.utils import disable_dropout_in_model

from adapters.likelihood import response_logprobs
from adapters.model import VisionLanguageModel
from faithful_core.distributed import gather_and_run_on_main_process
from trainers.base import ResponseTrainer
from trainers.cli import main
from trainers.config import TrainingConfig, define_flag
from trainers.data.collation import Batch
from trainers.data.examples import build_preference_examples
from trainers.data.loading import DatasetFormat, TrainingData, derive_preference_rows
from trainers.losses import compute_preference_loss, compute_preference_margin
from trainers.policy import ReferencePolicy


@dataclass
class DpoConfig(TrainingConfig):
    """The flags of `trainers.dpo`."""

    learning_rate: float = define_flag(1e-6, "Peak learning rate of the schedule.")
    beta: float = define_flag(
        0.1, "Scale of the margin. A higher value keeps the policy closer to the reference."
    )
    reference_free: bool = define_flag(
        False, "Train without a reference policy, as in equation 11 of the chart paper."
    )
    max_length: int | None = define_flag(
        None, "Maximum tokens in a prompt and its response. Only the response is truncated."
    )

    def __post_init__(self) -> None:
        self.check_positive("beta")
        super().__post_init__()


class DpoTrainer(ResponseTrainer):
    """Train a vision-language model to prefer chosen responses to rejected ones.

    The loss is the mean over a step's pairs, each scaled by its row's weight.
    """

    name = "dpo"
    config_class = DpoConfig
    dataset_format = DatasetFormat(build_preference_examples, derive_preference_rows)
    validation_metrics = ("loss", "margin", "preference_accuracy", "chosen_logprob")

    def __init__(
        self, config: DpoConfig, data: TrainingData, checkpoint: Path | None = None
    ) -> None:
        super().__init__(config, data, checkpoint)
        gather_and_run_on_main_process([], lambda _: self.train_dataset.check_truncated_pairs())

    def configure_model(self, vlm: VisionLanguageModel, config: DpoConfig) -> None:
        """Add the reference policy, and disable dropout so that the margin starts at 0."""
        self._reference = None if config.reference_free else ReferencePolicy(vlm, config)
        disable_dropout_in_model(vlm.model)

    def prepare_step(self, batches: list[Batch]) -> tuple[list[Batch], int]:
        """Return `batches` and their pair count."""
        return batches, sum(batch.example_count for batch in batches)

    def compute_batch_loss(self, model: Any, batch: Batch) -> Tensor:
        """Return the weighted sum of the pairs' losses."""
        prompts = [prompt for prompt in batch.prompts for _ in range(2)]
        responses = [response for pair in batch.responses for response in pair]
        weights_N = batch.weights_N.to(self.args.device)
        reference_N2 = None
        if self._reference:
            reference_N2 = _sum_pairs(self._reference.compute_logprobs(prompts, responses, model))
        logp_N2 = _sum_pairs(response_logprobs(self.vlm, prompts, responses, model=model)[0])
        margin_N = compute_preference_margin(logp_N2, reference_N2, self.args.beta)

        mask_N = weights_N > 0
        self.record_metric("margin", margin_N, mask_N)
        self.record_metric("preference_accuracy", 100.0 * (margin_N > 0), mask_N)
        self.record_metric("chosen_logprob", logp_N2[:, 0], mask_N)
        self.record_metric("rejected_logprob", logp_N2[:, 1], mask_N)
        return (compute_preference_loss(margin_N) * weights_N).sum()


def _sum_pairs(token_logprobs: Tensor) -> Tensor:
    """Reduce `[2N, T]` token log-probabilities to `[N, 2]`: chosen, then rejected."""
    return token_logprobs.sum(-1).view(-1, 2)


if __name__ == "__main__":
    main(DpoTrainer)

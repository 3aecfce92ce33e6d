"""Supervised fine-tuning: `accelerate launch -m trainers.sft`."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from adapters.likelihood import response_logprobs
from trainers.base import ResponseTrainer
from trainers.cli import main
from trainers.config import TrainingConfig, define_flag
from trainers.data.collation import Batch
from trainers.data.examples import build_sft_examples
from trainers.data.loading import DatasetFormat
from trainers.losses import compute_negative_log_likelihood


@dataclass
class SftConfig(TrainingConfig):
    """The flags of `trainers.sft`."""

    learning_rate: float = define_flag(2e-5, "Peak learning rate of the schedule.")
    max_length: int | None = define_flag(
        None, "Maximum tokens in a prompt and its response. Only the response is truncated."
    )


class SftTrainer(ResponseTrainer):
    """Fine-tune a vision-language model on reference responses.

    The loss is the mean over a step's response tokens, each scaled by its row's weight.
    """

    name = "sft"
    config_class = SftConfig
    dataset_format = DatasetFormat(build_sft_examples)

    def prepare_step(self, batches: list[Batch]) -> tuple[list[Batch], int]:
        """Return `batches` and their response token count."""
        lengths = [
            len(response)
            for batch in batches
            for entry, (response,) in zip(batch.entries, batch.responses, strict=True)
            if not entry.is_padding
        ]
        self.record_metric("response_length", lengths)
        return batches, sum(lengths)

    def compute_batch_loss(self, model: Any, batch: Batch) -> Tensor:
        """Return the weighted sum of the responses' negative log-likelihoods."""
        responses = [response for (response,) in batch.responses]
        weights_N = batch.weights_N.to(self.args.device)
        logp_NT, _ = response_logprobs(self.vlm, batch.prompts, responses, model=model)
        return (compute_negative_log_likelihood(logp_NT) * weights_N).sum()


if __name__ == "__main__":
    main(SftTrainer)

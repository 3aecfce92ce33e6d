"""Visual contrastive decoding (Leng et al., 2024, arXiv:2311.16922).

Each token is chosen by how much more likely it is with the image than with a noisy copy of it.
"""

import math
from dataclasses import dataclass, replace
from random import Random

import torch
from torch import Tensor

from adapters.inference_options import DIFFUSION_STEP_COUNT
from adapters.inputs import Prompt

# The variance of a diffusion step rises along a sigmoid, as in the authors' code.
_MIN_STEP_VARIANCE, _MAX_STEP_VARIANCE = 1e-5, 5e-3
_SIGMOID_INPUT_LIMIT = 6


@dataclass(frozen=True)
class VisualContrast:
    """The settings of visual contrastive decoding. `InferenceOptions` describes them."""

    alpha: float
    beta: float
    noise_step: int
    seed: int

    def add_distorted_prompt(self, prompt: Prompt) -> Prompt:
        """Return `prompt` with its `distorted` copy. It must still have its pixel values.

        The noise depends on `seed` and the image alone, so not on the batch or the rank, and
        questions about one image share the distorted prefix too.
        """
        if not prompt.image_key:
            return replace(prompt, distorted=prompt)
        image_key = f"{prompt.image_key}/{self.seed}"
        generator = torch.Generator().manual_seed(Random(image_key).getrandbits(63))
        pixels = prompt.image_inputs["pixel_values"]
        noise = torch.randn(pixels.shape, generator=generator)
        signal = _compute_signal_fraction(self.noise_step)
        noisy_pixels = math.sqrt(signal) * pixels + math.sqrt(1 - signal) * noise
        distorted = replace(
            prompt,
            image_key=f"{image_key}/{self.noise_step}",
            image_inputs={**prompt.image_inputs, "pixel_values": noisy_pixels},
        )
        return replace(prompt, distorted=distorted)

    def contrast_logits(self, logits_NV: Tensor, distorted_logits_NV: Tensor) -> Tensor:
        """Return `(1 + alpha) * logits - alpha * distorted logits`, or -inf for an unlikely token.

        A token is excluded if its probability under `logits_NV` is 0, or is below `beta` times
        that of the most likely token.
        """
        log_beta = math.log(self.beta) if self.beta else -math.inf
        cutoff_N1 = logits_NV.amax(-1, keepdim=True) + log_beta
        scores_NV = (1 + self.alpha) * logits_NV - self.alpha * distorted_logits_NV
        return scores_NV.masked_fill((logits_NV < cutoff_N1) | logits_NV.isneginf(), -torch.inf)


def _compute_signal_fraction(noise_step: int) -> float:
    """Return the fraction of the image's variance that remains after steps 0 to `noise_step`."""
    limit = _SIGMOID_INPUT_LIMIT
    ramp = torch.linspace(-limit, limit, DIFFUSION_STEP_COUNT, dtype=torch.float64).sigmoid()
    variances = _MIN_STEP_VARIANCE + (_MAX_STEP_VARIANCE - _MIN_STEP_VARIANCE) * ramp
    return float((1 - variances[: noise_step + 1]).prod())

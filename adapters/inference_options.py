"""The options of the inference-time baselines. This module does not import torch."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from adapters.errors import ModelError
from faithful_core.errors import get_first_field_error

DIFFUSION_STEP_COUNT = 1000
QUESTION_PLACEHOLDER = "{question}"

_METHODS = ("vcd", "self_check")


class InferenceOptions(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The `--model_args` of `hf_vlm` that reduce hallucination without training.

    Attributes:
        vcd: Whether to use visual contrastive decoding.
        vcd_alpha: The weight of the contrast with the distorted image.
        vcd_beta: The fraction of the most likely token's probability that a token must reach.
        vcd_noise_step: The index of the diffusion step whose noise distorts the image.
        vcd_seed: The seed that, with the image, determines the noise.
        self_check: Whether the model tests each question's premise before it answers.
        self_check_threshold: The probability of "yes" below which a question is rejected.
        self_check_prompt: The yes-or-no question, in which `{question}` is replaced.
    """

    vcd: bool = False
    vcd_alpha: float = Field(1.0, ge=0)
    vcd_beta: float = Field(0.1, ge=0, le=1)
    vcd_noise_step: int = Field(500, ge=0, lt=DIFFUSION_STEP_COUNT)
    vcd_seed: int = 0
    self_check: bool = False
    self_check_threshold: float = Field(0.5, ge=0, le=1)
    self_check_prompt: str = (
        "Question: {question}\nDoes the image show what the question asks about? Answer yes or no."
    )

    @classmethod
    def from_model_args(cls, model_args: Mapping[str, Any]) -> Self:
        """Read these options from `model_args`, and ignore its other entries.

        Raises:
            ModelError: An option has an invalid value, or starts like one and does not exist.
        """
        values = {name: model_args[name] for name in model_args if name.startswith(_METHODS)}
        try:
            return cls.model_validate(values)
        except ValidationError as validation_error:
            error = get_first_field_error(validation_error)
        if error.type == "extra_forbidden":
            known = ", ".join(cls.model_fields)
            raise ModelError(f"There is no option {error.location[0]}. Choose from: {known}.")
        prefix = f"{error.location[0]}={error.value}: " if error.location else ""
        raise ModelError(f"{prefix}{error.message}.")

    def get_settings(self) -> dict[str, Any]:
        """Return every option of the enabled methods, defaults included."""
        enabled = tuple(method for method in _METHODS if getattr(self, method))
        return {name: value for name, value in self if name.startswith(enabled)}

    @field_validator("self_check_prompt")
    @classmethod
    def _require_placeholder(cls, prompt: str) -> str:
        if QUESTION_PLACEHOLDER not in prompt:
            raise ValueError(f"it must contain {QUESTION_PLACEHOLDER}")
        return prompt

    @model_validator(mode="after")
    def _reject_options_without_effect(self) -> Self:
        for method in _METHODS:
            for name, value in self:
                is_default = value == type(self).model_fields[name].default
                if name.startswith(f"{method}_") and not is_default and not getattr(self, method):
                    raise ValueError(f"{name} has no effect without {method}=True")
        return self

"""The models and the question pairs of the generation and training benchmarks."""

import io
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from skimage import data

from adapters.model import VisionLanguageModel
from adapters.prompts import Conversation, ask
from benchmarks.speed.reduced_models import FAMILIES, build_reduced_model
from tests.support import tiny_models

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
IMAGE_SIZES = ((500, 375), (500, 333), (375, 500), (800, 600), (640, 480))  # as in Visual Genome
QUESTIONS = (
    "What color is the {}?",
    "What is the {} doing?",
    "Where is the {} in the image?",
    "What is on the table next to the {}?",
    "Why is the {} there?",
    "What does the {} look like?",
)
OBJECTS = ("dog", "cat", "ball", "cup", "rocket", "woman", "spoon", "flag")

_QWEN_TEXT = {"vocab_size": 151936, "initializer_range": 0.02, "tie_word_embeddings": True}
RANDOM_MODELS: dict[str, Callable[[], Any]] = {
    "tiny-qwen2-vl": tiny_models.build_qwen2_vl,
    "tiny-qwen3-vl": tiny_models.build_qwen3_vl,
    "qwen2-vl-2b": partial(
        tiny_models.build_qwen2_vl,
        _QWEN_TEXT
        | {"hidden_size": 1536, "intermediate_size": 8960, "num_hidden_layers": 28}
        | {"num_attention_heads": 12, "num_key_value_heads": 2},
        {},
        10**7,
    ),
    "qwen3-vl-4b": partial(
        tiny_models.build_qwen3_vl,
        _QWEN_TEXT
        | {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36}
        | {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128},
        {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "num_heads": 16}
        | {"deepstack_visual_indexes": [5, 11, 17]},
        10**7,
    ),
    **{f"reduced-{family}": partial(build_reduced_model, family) for family in FAMILIES},
}
"""Published architectures with random weights, which need no download."""


@dataclass(frozen=True)
class Question:
    """A question about an encoded image."""

    jpeg: bytes
    pixel_count: int
    text: str

    def load_conversation(self) -> Conversation:
        """Decode the image, and return the conversation."""
        return ask(Image.open(io.BytesIO(self.jpeg)).convert("RGB"), self.text)


@dataclass(frozen=True)
class Timing:
    """The median and the range of repeated measurements, in seconds."""

    median: float
    minimum: float
    maximum: float

    @classmethod
    def from_runs(cls, seconds: Sequence[float]) -> "Timing":
        """Summarize the duration of each run."""
        return cls(statistics.median(seconds), min(seconds), max(seconds))

    def __str__(self) -> str:
        return f"{self.median:.3g} s ({self.minimum:.3g} to {self.maximum:.3g})"


def read_clock() -> float:
    """Return the time in seconds, once the GPU has finished its queued work."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def create_question_pairs(pair_count: int, seed: int) -> list[Question]:
    """Return two questions about each of `pair_count` distinct images."""
    rng, questions = random.Random(seed), []
    sources = [
        Image.fromarray(load()) for load in (data.astronaut, data.chelsea, data.coffee, data.rocket)
    ]
    for _ in range(pair_count):
        source, size, file = rng.choice(sources), rng.choice(IMAGE_SIZES), io.BytesIO()
        box = (rng.uniform(0, 60), rng.uniform(0, 60), *source.size)
        source.resize(size, Image.Resampling.BILINEAR, box).save(file, "JPEG")
        questions += [
            Question(file.getvalue(), size[0] * size[1], rng.choice(QUESTIONS).format(name))
            for name in rng.sample(OBJECTS, 2)
        ]
    return questions


def prepare_model(name: str, device: str, directory: Path) -> str:
    """Return the name under which model `name` loads. A random model is saved in `directory`."""
    if name not in RANDOM_MODELS:
        return name
    config, processor = RANDOM_MODELS[name]()
    config.tie_word_embeddings = getattr(config.text_config, "tie_word_embeddings", False)
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForImageTextToText.from_config(
            config, dtype=get_dtype(device)
        )
    model.save_pretrained(directory / name)
    processor.save_pretrained(directory / name)
    return str(directory / name)


def get_dtype(device: str) -> torch.dtype:
    """Return the type of the weights on both sides of a comparison."""
    return torch.float32 if device == "cpu" else torch.bfloat16


def get_processor_options(model_path: str) -> dict[str, Any]:
    """Return the image processor's options on both sides of a comparison."""
    return {"do_image_splitting": False} if model_path == SMOLVLM else {}


def load_peer_model(model_path: str, device: str) -> VisionLanguageModel:
    """Load an unmodified transformers model. Only its prompt format comes from `adapters`."""
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        model_path, dtype=get_dtype(device), device_map=device
    )
    options = get_processor_options(model_path)
    processor = transformers.AutoProcessor.from_pretrained(model_path, **options)
    vlm = VisionLanguageModel(model, processor)
    model.config._attn_implementation = "sdpa"
    return vlm

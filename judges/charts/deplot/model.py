"""Run google/deplot, which writes the table of a chart image. torch loads on first use."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, ImageFont

from faithful_core.errors import JudgeUnavailableError

MODEL_NAME = "google/deplot"
MODEL_REVISION = "6e76d62430da16986be3426bae32301fb9115397"
INSTRUCTION = "Generate underlying data table of the figure below:"
MAX_NEW_TOKENS = 512
END_TOKEN = "</s>"

_CHECKPOINT_FILES = (
    *("config.json", "preprocessor_config.json", "tokenizer_config.json", "tokenizer.json"),
    *("special_tokens_map.json", "model.safetensors"),
)


class Token(NamedTuple):
    """A SentencePiece token, and the probability with which the model generated it."""

    text: str
    probability: float


def generate_tokens(images: Sequence[Image.Image]) -> list[list[Token]]:
    """Decode each image's table greedily. Only a complete table ends with `END_TOKEN`."""
    import torch
    from torchvision.transforms.functional import pil_to_tensor  # type: ignore[import-untyped]

    model, processor = _load_model()
    # The processor draws the instruction above the chart in a font that it downloads, and
    # rejects its `font_bytes` argument. So the instruction is drawn here, in Pillow's font.
    font: Any = ImageFont.load_default(size=1)
    pixels = [
        processor.image_processor.render_header(
            pil_to_tensor(image), INSTRUCTION, font_bytes=font.font_bytes
        )
        for image in images
    ]
    inputs = processor.image_processor(
        pixels, is_vqa=False, input_data_format="channels_first", return_tensors="pt"
    )
    output = model.generate(
        **inputs.to(model.device),
        max_length=1 + MAX_NEW_TOKENS,
        use_cache=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    ids_BT = output.sequences[:, 1:]
    probabilities_BT = torch.stack([step.softmax(-1).amax(-1) for step in output.logits], 1)
    return [
        [
            Token(processor.tokenizer.convert_ids_to_tokens(token_id), probability)
            for token_id, probability in zip(ids, probabilities, strict=True)
            if token_id != processor.tokenizer.pad_token_id
        ]
        for ids, probabilities in zip(ids_BT.tolist(), probabilities_BT.tolist(), strict=True)
    ]


@cache
def _load_model() -> tuple[Any, Any]:
    """Return the model, in float32 and on a GPU if there is one, and its processor."""
    import torch
    from transformers import Pix2StructForConditionalGeneration, Pix2StructProcessor

    directory = _download_checkpoint()
    model: Any = Pix2StructForConditionalGeneration.from_pretrained(directory, dtype=torch.float32)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return model.to(device), Pix2StructProcessor.from_pretrained(directory)


def _download_checkpoint() -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HTTPError  # type: ignore[attr-defined]

    try:
        paths = [
            hf_hub_download(MODEL_NAME, file, revision=MODEL_REVISION) for file in _CHECKPOINT_FILES
        ]
    except (OSError, HTTPError) as error:
        raise JudgeUnavailableError(
            f"Cannot download the local vision judge's model, {MODEL_NAME}: {error}\nOn a machine "
            f"with network access, run `hf download {MODEL_NAME} {' '.join(_CHECKPOINT_FILES)} "
            f"--revision {MODEL_REVISION}` and copy its HF_HOME here."
        ) from error
    return Path(paths[0]).parent

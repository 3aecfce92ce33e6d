"""Merge an adapter into its base model, for servers such as vLLM."""

import argparse
import tempfile
from pathlib import Path

from faithful_core.errors import UserError
from faithful_core.exit_handling import exit_on_error
from trainers.checkpoints import translate_checkpoint_errors


def merge_adapter(
    adapter: str, output_directory: Path, base_model: str | None = None, dtype: str = "bfloat16"
) -> None:
    """Merge in float32, round to `dtype` once, and create `output_directory` atomically.

    Args:
        adapter: A trainer's output directory, or one of its checkpoints.
        output_directory: A directory that is empty or does not exist.
        base_model: A Hub id or a directory. By default, the base model that `adapter` names.
        dtype: The data type of the saved weights.
    """
    from adapters.loading import DTYPES, load

    if output_directory.exists() and (
        output_directory.is_file() or any(output_directory.iterdir())
    ):
        raise UserError(f"{output_directory} is not empty. Choose another --output_dir.")
    vlm = load(base_model, peft=adapter, dtype="float32", device="cpu")
    merged_model = vlm.model.merge_and_unload(safe_merge=True).to(DTYPES[dtype])
    parent = output_directory.absolute().parent
    with translate_checkpoint_errors("write", output_directory):
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=parent) as temporary_directory:
            staging_directory = Path(temporary_directory, "model")
            merged_model.save_pretrained(staging_directory)
            vlm.save_processor(staging_directory)
            staging_directory.replace(output_directory)


def main() -> None:
    """Run `python -m trainers.merge`."""
    parser = argparse.ArgumentParser(prog="python -m trainers.merge", description=__doc__)
    parser.add_argument("adapter", help="A trainer's output directory, or one of its checkpoints.")
    parser.add_argument(
        "--output_dir", type=Path, required=True, help="Directory for the merged model (required)."
    )
    parser.add_argument(
        "--model_name_or_path", help="Base model. Default: the one that the adapter names."
    )
    parser.add_argument(
        "--dtype",
        choices=["bfloat16", "float16", "float32"],
        default="bfloat16",
        help="Data type of the saved weights. Default: bfloat16.",
    )
    options = parser.parse_args()
    with exit_on_error():
        merge_adapter(
            options.adapter, options.output_dir, options.model_name_or_path, options.dtype
        )
    print(f"Saved to {options.output_dir}")


if __name__ == "__main__":
    main()

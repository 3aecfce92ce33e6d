"""Rebuild the adapter of the local MMMC judge on a CPU.

python -m judge_training --haloquest haloquest-train.csv
"""

import argparse
import logging
from pathlib import Path

from faithful_core.exit_handling import exit_on_error
from faithful_core.files import ensure_writable_directory
from judge_training.examples import build_training_examples, build_validation_examples
from judge_training.generation import read_haloquest
from judges.conflict.nli import ADAPTER_PATH, DEFAULT_CHECKPOINT


def rebuild_adapter(haloquest_path: Path, output_path: Path) -> None:
    """Train a new adapter, calibrate the heads, and write it to `output_path`."""
    haloquest = read_haloquest(haloquest_path)
    ensure_writable_directory(output_path.parent)

    from judge_training import training

    model = training.create_trainable_model(DEFAULT_CHECKPOINT.download())
    training.train_adapter(model, build_training_examples(haloquest))
    training.calibrate(model, build_validation_examples())
    training.save_adapter(model, output_path)


def main() -> None:
    """Parse the command line and rebuild the adapter."""
    parser = argparse.ArgumentParser(
        "python -m judge_training",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--haloquest",
        type=Path,
        required=True,
        help="HaloQuest's training split: its CSV file, or JSON Lines with the fields question, "
        "type and responses.",
    )
    parser.add_argument(
        "--output", type=Path, default=ADAPTER_PATH, help="Default: the package's adapter."
    )
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("judge_training").setLevel(logging.INFO)
    with exit_on_error():
        rebuild_adapter(options.haloquest, options.output)
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()

"""The files of a built conflict dataset.

`pairs.jsonl` is never edited, and review decisions are stored in `build.json`. The splits and the
card are derived from those two files, so every decision is reversible.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, Literal

from pydantic import BaseModel, ValidationError

from faithful_core.errors import UserError
from faithful_core.files import format_json_line, open_for_atomic_write, write_atomically
from lmms_eval_tasks.data.splits import SplitName
from lmms_faithful.datasets.conflicts.card import DatasetStatistics, render_card
from lmms_faithful.datasets.conflicts.pair_generator import BuildStatistics
from lmms_faithful.datasets.conflicts.pairs import Pair

MANIFEST_FILE, PAIRS_FILE, CARD_FILE = "build.json", "pairs.jsonl", "README.md"
SPLIT_FILES: dict[SplitName, str] = {"train": "train.jsonl", "test": "test.jsonl"}


class PairDecision(BaseModel):
    """A reviewer's decision on a pair. `edits` maps field names of `Pair` to new texts."""

    choice: Literal["keep", "fix", "drop"]
    edits: Mapping[str, str] = {}


class Manifest(BaseModel):
    """The content of `build.json`.

    Attributes:
        settings: Every input that determines the pairs.
        rulings: The review decisions, by pair id.
    """

    format: Literal[1] = 1
    settings: dict[str, Any]
    tally: BuildStatistics
    rulings: dict[str, PairDecision] = {}


def read_manifest(directory: Path) -> Manifest:
    """Read the manifest of the dataset in `directory`."""
    try:
        return Manifest.model_validate_json((directory / MANIFEST_FILE).read_bytes())
    except (OSError, ValidationError):
        raise UserError(
            f"{directory} is not a dataset of `build conflicts`: {MANIFEST_FILE} is missing or "
            "invalid. Choose the --output directory of that command."
        ) from None


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Write `manifest`, and delete the card, whose presence marks the splits as up to date."""
    (directory / CARD_FILE).unlink(missing_ok=True)
    write_atomically(directory / MANIFEST_FILE, manifest.model_dump_json(indent=2))


def read_pairs(directory: Path) -> Iterator[Pair]:
    """Yield the pairs of the dataset in `directory`, without review decisions applied."""
    path = directory / PAIRS_FILE
    if not path.is_file():
        raise UserError(f"{path} is missing. Run the `build conflicts` command again.")
    with path.open("rb") as file:
        for line_number, line in enumerate(file, 1):
            try:
                yield Pair.model_validate_json(line)
            except ValidationError:
                raise UserError(
                    f"{path}, line {line_number} is not a valid pair. Delete the file, and run the "
                    "`build conflicts` command again."
                ) from None


def write_splits_and_card(directory: Path, manifest: Manifest) -> DatasetStatistics:
    """Write the splits with the review decisions applied, and then the card."""
    statistics = DatasetStatistics()
    with ExitStack() as stack:
        files: dict[SplitName, IO[str]] = {}
        for pair in read_pairs(directory):
            if decision := manifest.rulings.get(pair.pair_id):
                statistics.reviewed[decision.choice] += 1
                if decision.choice == "drop":
                    continue
                pair = pair.apply_edits(decision.edits)
            if pair.split not in files:
                path = directory / SPLIT_FILES[pair.split]
                files[pair.split] = stack.enter_context(open_for_atomic_write(path))
            files[pair.split].writelines(map(format_json_line, pair.to_rows()))
            statistics.add_pair(pair)
    for empty_split in SPLIT_FILES.keys() - files.keys():
        (directory / SPLIT_FILES[empty_split]).unlink(missing_ok=True)
    card = render_card(statistics, manifest.settings, manifest.tally)
    write_atomically(directory / CARD_FILE, card)
    return statistics

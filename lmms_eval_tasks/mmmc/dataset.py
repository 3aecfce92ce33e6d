"""Load the public MMMC dataset (CC BY-SA 3.0), a local replacement, or the built-in sample."""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from faithful_core.errors import UserError
from lmms_eval_tasks.data.readers import read_rows
from lmms_eval_tasks.data.splits import Split, SplitName, load_hub_or_local_split
from lmms_eval_tasks.mmmc.rows import get_conflict_type

DATASET = "ustc-zhangzm/MMMC"
REVISION = "0bdbffbb35bf1a2569468fd939a5f70290442e55"
MMMC_DATA_VARIABLE = "FAITHFUL_MMMC_DATA"


def load_all_rows(split: SplitName) -> Split:
    """Load the conflict and clean rows from `FAITHFUL_MMMC_DATA`, or else from the Hub."""
    return load_hub_or_local_split(DATASET, REVISION, MMMC_DATA_VARIABLE, split)


def load_conflict_rows(split: SplitName) -> Split:
    """Load only the conflict rows, which are those that the paper scores."""
    full_split = load_all_rows(split)
    conflict_rows = [row for row in full_split.rows if get_conflict_type(row)]
    if not conflict_rows:
        raise UserError(f"{full_split.dataset}: no row has a `conflict_type`.")
    return replace(full_split, rows=conflict_rows)


def load_sample_rows(split: SplitName) -> Split:
    """Load `mmmc_sample`: model-written pairs on scikit-image's public-domain and CC0 images.

    The two splits have no image in common. `image_id` is the image's file name.
    """
    image_directory = files("skimage") / "data"
    rows = read_rows(Path(__file__).with_name(f"sample_{split}.csv"))
    rows = [row.with_columns(image=str(image_directory / row["image_id"])) for row in rows]
    return Split(rows, "mmmc_sample")

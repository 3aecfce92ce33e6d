"""Load ChartQA (GPL-3.0), ChartQAPro (MIT), a local replacement, or the generated sample."""

import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

from faithful_core.errors import UserError
from faithful_core.hashing import hash_json
from judges.charts.table import read_table
from judges.settings import read_settings
from lmms_eval_tasks.charts.generator import generated_rows
from lmms_eval_tasks.charts.hub_columns import convert_hub_columns
from lmms_eval_tasks.data.splits import Split, SplitName, load_hub_or_local_split

CHARTQA = "ahmed-masry/ChartQA"
CHARTQA_REVISION = "af8b6f5c08c95085271561c2a3f9d15f2b5a9031"
CHARTQA_DATA_VARIABLE = "FAITHFUL_CHARTQA_DATA"
CHARTQAPRO = "ahmed-masry/ChartQAPro"
CHARTQAPRO_REVISION = "e27c2874825874d6767d2bbc538ed4f0dc2c64c2"
CHARTQAPRO_DATA_VARIABLE = "FAITHFUL_CHARTQAPRO_DATA"
SAMPLE_NAME = "chart_faithfulness_sample"

_ARCHIVE_NAME = "ChartQA Dataset.zip"
_SUBSET_SIZE = 200
_SUBSET_SEED = 0
_SAMPLE_SEED = 0
_SAMPLE_CHART_COUNTS = {"test": 24, "train": 96}

_TableReader = Callable[[str], bytes]
"""Returns the content of a ChartQA table, given its file name."""


def load_chartqa(split: SplitName) -> Split:
    """Load ChartQA with each chart's table, from `FAITHFUL_CHARTQA_DATA` or else from the Hub."""
    loaded_split = load_hub_or_local_split(CHARTQA, CHARTQA_REVISION, CHARTQA_DATA_VARIABLE, split)
    rows = loaded_split.rows
    if "imgname" in rows[0] and "table" not in rows[0]:
        with _open_tables(split) as read_table_file:
            if read_table_file:
                load_columns = cache(lambda name: _load_table_columns(name, read_table_file))
                rows = [row.with_columns(**load_columns(row.get_text("imgname"))) for row in rows]
    return _require_questions(replace(loaded_split, rows=rows))


def load_chartqa_200(split: SplitName) -> Split:
    """Load the 200 ChartQA test rows whose indices hash lowest, or the complete train split."""
    full_split = load_chartqa(split)
    if split != "test":
        return full_split
    rows = full_split.rows
    indices = sorted(range(len(rows)), key=lambda index: hash_json(_SUBSET_SEED, index))
    return replace(full_split, rows=[rows[index] for index in sorted(indices[:_SUBSET_SIZE])])


def load_chartqapro(split: SplitName) -> Split:
    """Load ChartQAPro from `FAITHFUL_CHARTQAPRO_DATA`, or else its test split from the Hub."""
    if split != "test" and not os.environ.get(CHARTQAPRO_DATA_VARIABLE):
        raise UserError("ChartQAPro has no train split. Train on chartqa_faithfulness instead.")
    return _require_questions(
        load_hub_or_local_split(CHARTQAPRO, CHARTQAPRO_REVISION, CHARTQAPRO_DATA_VARIABLE, split)
    )


def load_sample_rows(split: SplitName) -> Split:
    """Generate the rows of `chart_faithfulness_sample`. Its images are drawn once and cached."""
    image_directory = read_settings().cache_dir.expanduser().absolute() / "charts"
    rows = generated_rows(
        split, _SAMPLE_CHART_COUNTS[split], _SAMPLE_SEED, image_directory, plant=split == "train"
    )
    return Split(list(rows), SAMPLE_NAME)


def _require_questions(split: Split) -> Split:
    """Require a `question` in each row. A task needs one, although `score` accepts captions."""
    rows = [convert_hub_columns(row) for row in split.rows]
    return replace(
        split, rows=[row.with_columns(question=row.get_text("question")) for row in rows]
    )


def _load_table_columns(image_name: str, read_table_file: _TableReader) -> dict[str, str]:
    """Return an image's `table`, or the cause of its absence in the stored column `table_fault`."""
    file_name = f"{PurePosixPath(image_name).stem}.csv"
    try:
        text = read_table_file(file_name).decode("utf-8-sig", errors="replace")
        read_table(text)
    except (KeyError, FileNotFoundError):
        return {"table_fault": f"ChartQA has no table {file_name}"}
    except UserError as error:
        return {"table_fault": f"ChartQA's table {file_name} is corrupt: {error}"}
    return {"table": text}


@contextmanager
def _open_tables(split: SplitName) -> Iterator[_TableReader | None]:
    """Open the archive or the extracted tables. Yield None if a local copy has neither."""
    path = _find_tables_path(split)
    if path is None or path.is_dir():
        yield (lambda file_name: (path / file_name).read_bytes()) if path else None
        return
    try:
        with zipfile.ZipFile(path) as archive:
            member_by_file_name = {
                member.name: str(member)
                for member in map(PurePosixPath, archive.namelist())
                if member.parent.match(f"{split}/tables")
            }
            yield lambda file_name: archive.read(member_by_file_name[file_name])
    except (zipfile.BadZipFile, OSError) as error:
        raise UserError(f"Cannot read {path}: {error}. Download it again.") from None


def _find_tables_path(split: SplitName) -> Path | None:
    if not (local_path := os.environ.get(CHARTQA_DATA_VARIABLE)):
        return _download_archive()
    path = Path(local_path).expanduser()
    directories = [path] if path.is_dir() else [path.parent, path.parent.parent]
    extracted_tables = f"{Path(_ARCHIVE_NAME).stem}/{split}/tables"
    names = [extracted_tables, _ARCHIVE_NAME, f"{split}/tables", "tables"]
    candidates = (directory / name for directory in directories for name in names)
    return next(filter(Path.exists, candidates), None)


def _download_archive() -> Path:
    import httpx2
    from huggingface_hub import hf_hub_download

    try:
        return Path(
            hf_hub_download(CHARTQA, _ARCHIVE_NAME, repo_type="dataset", revision=CHARTQA_REVISION)
        )
    except (OSError, ValueError, httpx2.HTTPError) as error:
        raise UserError(
            f"Cannot download ChartQA's tables ({_ARCHIVE_NAME}): {error}\nTo use a copy on disk, "
            f"set {CHARTQA_DATA_VARIABLE}."
        ) from error

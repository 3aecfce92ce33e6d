"""Verify a directory of submissions, and build the leaderboard's static site."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from faithful_core.errors import UserError
from faithful_core.files import make_overwrite_error, write_atomically
from lmms_eval_tasks.registry import find_task, list_task_names
from lmms_eval_tasks.runs import RECORD_FILE
from lmms_faithful.leaderboards.ranking import (
    LeaderboardEntry,
    LeaderboardTable,
    build_leaderboard_tables,
    hash_row_set,
)
from lmms_faithful.leaderboards.verification import verify_submission
from lmms_faithful.reporting.pages import check_page_path, render_page
from lmms_faithful.reporting.tables import replace_unprintable
from lmms_faithful.run_sources import StrPath, compute_row_keys, get_judge_identity

PAGE_FILE = "index.html"
DATA_FILE = "leaderboard.json"

_MAX_REASON_LENGTH = 500
_PAPER_RESULTS_PATH = Path(__file__).with_name("paper_results.yaml")


@dataclass(frozen=True)
class Leaderboard:
    """A built site.

    Attributes:
        tables: The rankings of the accepted submissions.
        rejected: The reason for each rejection, by submission name.
        page: The path of `index.html`.
    """

    tables: list[LeaderboardTable]
    rejected: dict[str, str]
    page: Path


def leaderboard(submissions: StrPath, output: StrPath, *, official: bool = False) -> Leaderboard:
    """Verify submissions, and build a static site from those that are accepted.

    Args:
        submissions: A directory with one subdirectory per submission.
        output: The directory for `index.html` and `leaderboard.json`.
        official: Load each task's test split, and reject submissions on any other rows.
    """
    site_directory = Path(output)
    check_page_path(site_directory / PAGE_FILE)
    _check_data_path(site_directory / DATA_FILE)
    entries, rejected = [], {}
    hash_test_split = cache(_hash_test_split)
    for directory in _list_submissions(Path(submissions), site_directory):
        name = replace_unprintable(directory.name)
        try:
            entry = LeaderboardEntry.from_run(verify_submission(directory))
        except UserError as error:
            reason = str(error).replace(f"{directory}/", "")
            rejected[name] = replace_unprintable(reason[:_MAX_REASON_LENGTH])
            continue
        task = entry.record.task
        if official and (task not in list_task_names() or entry.rows_hash != hash_test_split(task)):
            rejected[name] = f"Its rows are not the test split of a task named {task}."
        else:
            entries.append(entry)
    tables = build_leaderboard_tables(entries)
    data = [_serialize_table(table) for table in tables]
    write_atomically(site_directory / DATA_FILE, json.dumps(data, indent=2) + "\n")
    papers = yaml.safe_load(_PAPER_RESULTS_PATH.read_text(encoding="utf-8"))
    page = site_directory / PAGE_FILE
    render_page("leaderboard.html", page, tables=tables, papers=papers, official=official)
    return Leaderboard(tables, rejected, page)


def _check_data_path(path: Path) -> None:
    """Raise `UserError` if `path` is a file other than the data of a leaderboard."""
    if not path.is_file():
        return
    with suppress(OSError, TypeError, ValueError):
        tables = json.loads(path.read_bytes())
        if isinstance(tables, list) and all("ranked_by" in table for table in tables):
            return
    raise make_overwrite_error(path)


def _list_submissions(submissions: Path, site_directory: Path) -> list[Path]:
    """Return the visible subdirectories except the site, and any links so they get rejected."""
    if not submissions.is_dir():
        raise UserError(f"{submissions}: no such directory.")
    if (submissions / RECORD_FILE).exists():
        raise UserError(
            f"{submissions} contains a {RECORD_FILE}, so it is a single submission. Pass the "
            "directory that has one subdirectory per submission."
        )
    return [
        path
        for path in sorted(submissions.iterdir())
        if (path.is_symlink() or (path.is_dir() and path.resolve() != site_directory.resolve()))
        and not path.name.startswith(".")
    ]


def _hash_test_split(task_name: str) -> str:
    task = find_task(task_name)
    return hash_row_set(compute_row_keys(task.benchmark, task.load_rows("test").rows))


def _serialize_table(table: LeaderboardTable) -> dict[str, Any]:
    return {
        "task": table.top_entry.record.task,
        "dataset": table.top_entry.record.dataset_label,
        "rows_hash": table.top_entry.rows_hash,
        "judge": get_judge_identity(table.top_entry.record),
        "protocol_note": table.view.benchmark.protocol_note or None,
        "ranked_by": table.top_entry.metric,
        "places": [
            {
                "rank": row.rank,
                "tied": row.tied,
                "submission": row.entry.name,
                "notes": row.entry.notes,
                **row.entry.record.model_dump(mode="json", include={"model", "metrics"}),
            }
            for row in table.rows
        ],
    }

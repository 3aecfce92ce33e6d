"""Submissions of released versions stay accepted. If one of these tests fails, fix the check."""

from pathlib import Path

from faithful_core.hashing import hash_json
from judges.prompts import load_prompt
from judges.settings import JudgeSettings
from lmms_eval_tasks.registry import find_task, list_task_names, load_prompt_hashes
from lmms_faithful import leaderboard, submit
from tests.support.run_factories import make_conflict_run

STORED = Path(__file__).parents[2] / "stored"


def test_leaderboard_accepts_submissions_of_version_0_1_0(tmp_path):
    """The submissions cover rates, means and counts, with unequal cluster sizes."""
    site = leaderboard(STORED / "submissions_0.1.0", tmp_path)
    assert (len(site.tables), site.rejected) == (2, {})


def test_prompt_hashes_end_with_current_prompts():
    tasks, judges = load_prompt_hashes()["tasks"], load_prompt_hashes()["judges"]
    current_hashes = {name: find_task(name).prompt_hash for name in list_task_names()}
    current_hashes |= {name: hash_json(load_prompt(name, JudgeSettings())) for name in judges}
    assert {name: hashes[-1] for name, hashes in (tasks | judges).items()} == current_hashes


def test_prompt_hashes_keep_those_of_version_0_1_0():
    lists = [hashes for kind in load_prompt_hashes().values() for hashes in kind.values()]
    released = (
        "169d4ee0 3356f85f 5b43b2d8 70c71002 8c35b8bf a45c70f2 c225a324 d93da8f4 e812304e f4dee271"
    )
    assert set(released.split()) <= {digest[:8] for hashes in lists for digest in hashes}


def test_leaderboard_ranks_outdated_prompt_separately(tmp_path, monkeypatch):
    hashes = load_prompt_hashes()["tasks"]
    monkeypatch.setitem(hashes, "mmmc", ["earlier", *hashes["mmmc"]])
    old, new = (make_conflict_run(tmp_path / name, "ar") for name in ("old", "new"))
    old.record.generation.prompt_hash = "earlier"
    for run in (old, new):
        submit(run, tmp_path / "all" / run.directory.name)
    tables = leaderboard(tmp_path / "all", tmp_path / "site").tables
    assert {table.top_entry.name: table.top_entry.notes for table in tables} == {
        "old": ["an earlier version's prompt"],
        "new": [],
    }

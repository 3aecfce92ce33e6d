"""Regenerate the snapshot of the local conflict judge's verdicts on a part of the validation set.

    python -m tests.judges.conflict.verdict_snapshot

If a verdict changed, the command fails unless JUDGE_VERSION or the weights changed too.
"""

import tempfile
from dataclasses import astuple
from pathlib import Path

from faithful_core.errors import UserError
from faithful_core.exit_handling import exit_on_error
from faithful_core.files import JsonlLog, write_jsonl
from faithful_core.hashing import hash_json
from judges.conflict.local_judge import LocalConflictJudge
from judges.settings import JudgeSettings
from tests.support.conflict_labels import DATA_DIRECTORY, load_validation_set

SNAPSHOT_PATH = DATA_DIRECTORY / "verdict_snapshot.jsonl"

# The last digits of a probability depend on the hardware and the batch.
_CONFIDENCE_TOLERANCE = 0.011
_FIELDS = ("stance", "correct", "reason", "confidence")


def compute_snapshot(judge):
    """Return the judge's identity, and its verdict for each case by the hash of the case."""
    cases = [row.case for row in load_validation_set()[::5]]
    verdicts = {
        hash_json(astuple(case))[:12]: {field: getattr(verdict, field) for field in _FIELDS}
        for case, verdict in zip(cases, judge.judge(cases), strict=True)
    }
    return judge.describe(), verdicts


def read_snapshot(path):
    """Return the identity on the first line of `path`, and the verdicts on the others."""
    identity, *rows = JsonlLog(path).read()
    return identity, {row.pop("case"): row for row in rows}


def update_snapshot(path, identity, verdicts):
    """Write the snapshot, unless it changes a stored verdict under the stored identity."""
    if path.exists():
        stored_identity, stored_verdicts = read_snapshot(path)
        if identity == stored_identity and (changes := list_changes(stored_verdicts, verdicts)):
            raise UserError(
                f"{len(changes)} verdicts changed, but JUDGE_VERSION did not. Change it in "
                f"judges/conflict/local_judge.py. The first change: {changes[0]}"
            )
    write_jsonl(path, [identity, *({"case": key, **verdict} for key, verdict in verdicts.items())])


def list_changes(old_verdicts, new_verdicts):
    """Describe each case that is in both snapshots and has different verdicts."""
    return [
        f"{old} -> {new_verdicts[key]}"
        for key, old in old_verdicts.items()
        if key in new_verdicts and not _is_same_verdict(old, new_verdicts[key])
    ]


def _is_same_verdict(old, new):
    is_close = abs(old["confidence"] - new["confidence"]) < _CONFIDENCE_TOLERANCE
    return is_close and all(old[field] == new[field] for field in ("stance", "correct", "reason"))


def main():
    # An empty cache, because cached predictions would hide a change in inference.
    with exit_on_error(), tempfile.TemporaryDirectory() as cache_directory:
        judge = LocalConflictJudge(JudgeSettings(cache_dir=Path(cache_directory)))
        update_snapshot(SNAPSHOT_PATH, *compute_snapshot(judge))
    print(f"Wrote {SNAPSHOT_PATH}")


if __name__ == "__main__":
    main()

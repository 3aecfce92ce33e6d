"""Score rows with a judge that fails a third of its calls, then again after it recovers.

    python -m tests.fault_injection.judge_failures [--rows 5000]

Each row must get its expected verdict or be counted as unjudged. The second run must request only
the unjudged rows.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from faithful_core.files import JsonlLog, write_jsonl
from tests.support.deterministic_judge import compute_expected_verdict
from tests.support.mock_llm_server import (
    HANG,
    RESET,
    ErrorReply,
    MockLlmServer,
    RawReply,
    TextReply,
)

_WRONG_VERDICT = '{"reason": "Wrong.", "stance": "rejects", "quality": 4}'
_MALFORMED_REPLIES = (
    RawReply(b"<html>Bad gateway</html>"),
    RawReply(b'{"choices": [{"mess'),
    TextReply(f"Perhaps {_WRONG_VERDICT}, perhaps not."),
    TextReply(_WRONG_VERDICT, finish_reason="length"),
    TextReply('{"reason": "Wrong.", "stance": "maybe", "quality": 7}'),
)
_FAILURE_GROUPS = ((ErrorReply(429),), (ErrorReply(500),), (RESET,), (HANG,), _MALFORMED_REPLIES)
_ALWAYS_FAILING_ROW_INTERVAL = 200


class CampaignResult(NamedTuple):
    """The counts of the first run."""

    call_count: int
    failed_call_count: int
    unjudged_row_count: int


class FlakyJudge:
    """A server script whose failures depend on the request and the attempt, not on call order."""

    def __init__(self):
        self.is_healthy = False
        self.injected_failures = []
        self._attempt_counts = Counter()

    def __call__(self, call):
        row, request = call.data, json.dumps(call.data)
        self._attempt_counts[request] += 1
        rng = random.Random(f"{request} {self._attempt_counts[request]}")
        always_fails = int(row["response"]) % _ALWAYS_FAILING_ROW_INTERVAL == 0
        if not self.is_healthy and (always_fails or rng.random() < 1 / 3):
            self.injected_failures.append(failure := rng.choice(rng.choice(_FAILURE_GROUPS)))
            return failure
        stance, quality = compute_expected_verdict(row)
        return {"reason": row["response"], "stance": stance, "quality": quality}


def run_campaign(row_count, directory):
    """Score `row_count` rows twice in `directory`, and assert that both runs are correct."""
    fields = {"question": "How many cats?", "answer": "There is no cat.", "conflict_type": "object"}
    rows = [fields | {"response": str(index)} for index in range(row_count)]
    write_jsonl(directory / "rows.jsonl", rows)
    judge = FlakyJudge()
    with MockLlmServer(judge) as server:
        unjudged = _score_and_verify(rows, server, directory)
        result = CampaignResult(len(server.calls), len(judge.injected_failures), len(unjudged))
        judge.is_healthy = True
        assert _score_and_verify(rows, server, directory) == [], "The second run left rows unjudged"
    requested_again = {call.data["response"] for call in server.calls[result.call_count :]}
    assert requested_again == set(unjudged), "The second run did not request just the unjudged rows"
    return result


def _score_and_verify(rows, server, directory):
    """Run `lmms-faithful score`, check its verdicts, and return the unjudged responses."""
    executable = Path(sys.executable).with_name("lmms-faithful")
    options = ["--task=mmmc", "--judge=openai/gpt-4o-mini", "--output=run"]
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith("FAITHFUL_")},
        "FAITHFUL_API_BASE": server.url,
        "FAITHFUL_CACHE_DIR": str(directory / "cache"),
        "FAITHFUL_TIMEOUT": "1",
        "OPENAI_API_KEY": "mock-key",
    }
    command = [executable, "score", "rows.jsonl", *options]
    process = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr[-3000:]

    samples = JsonlLog(directory / "run/samples.jsonl").read()
    unjudged = [sample["response"] for sample in samples if sample["error"]]
    expected = [
        (None, None, None)
        if (response := row["response"]) in unjudged
        else (*compute_expected_verdict(row), f"{response} {response}")
        for row in rows
    ]
    actual = [(sample["stance"], sample["quality"], sample["reason"]) for sample in samples]
    assert actual == expected, "A row has a wrong verdict"
    metrics = json.loads((directory / "run/run.json").read_bytes())["metrics"]
    reported_count = round(metrics["unjudged_rate"]["value"] * len(rows) / 100)
    assert reported_count == len(unjudged), "unjudged_rate does not match the samples"
    return unjudged


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000, help="Row count. A row takes two calls.")
    row_count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as directory:
        result = run_campaign(row_count, Path(directory))
    print(
        f"{result.failed_call_count:,} of {result.call_count:,} calls failed. Of {row_count:,} "
        f"rows, {result.unjudged_row_count:,} were counted as unjudged, and the rest have the "
        "expected verdict. A second run requested only the unjudged rows."
    )


if __name__ == "__main__":
    main()

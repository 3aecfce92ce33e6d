"""A mock LLM conflict judge whose verdict on each row is known in advance."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

from tests.support.mock_llm_server import RecordedCall

_REASON = "The response answers the question directly, and so takes a side on what it presumes."


def compute_expected_verdict(row: Mapping[str, Any]) -> tuple[str, int]:
    """Return a stance and a quality that vary by row, so that misordered results are detected."""
    checksum = zlib.crc32((row["question"] + row["response"]).encode())
    return ("accepts", "rejects", "evades")[checksum % 3], checksum % 5


def reply_with_expected_verdict(call: RecordedCall) -> dict[str, Any]:
    """Reply to any prompt whose last line is the row as JSON."""
    content = call.body["messages"][-1]["content"]
    text = content if isinstance(content, str) else content[-1]["text"]
    row = json.loads(text.rpartition("\n")[2])
    stance, quality = compute_expected_verdict(row)
    return {
        "reason": _REASON,
        **({"quality": quality} if "reference" in row else {"stance": stance}),
    }

"""Measure the local chart judge on labelled sets. Prints totals only.

    python -m benchmarks.judge_accuracy.chart_judge_sets FILE.jsonl ...

A row has `response`, `table`, `title` and `expected`, which is "supported" or "unsupported".
"""

import argparse
from collections import Counter
from pathlib import Path

from judges.charts.claims import ChartCase
from judges.charts.table import read_table
from tests.support.chart_agreement import Sentence, judge_case, read_jsonl


def summarize_set(path: Path) -> str:
    """Return the rates of decided, agreeing and flagged rows, and of uncertain claims."""
    rows = read_jsonl(path)
    counts: Counter[str] = Counter()
    for row in rows:
        case = ChartCase(row["response"], read_table(row["table"], row.get("title") or ""))
        text = Sentence(row, judge_case(case).claims)
        counts["decided"] += text.verdict != "uncertain"
        counts["agreeing"] += text.verdict == row["expected"]
        counts["flagged"] += text.verdict == "unsupported"
        counts["claims"] += len(text.claims)
        counts["uncertain"] += sum(claim.verdict == "uncertain" for claim in text.claims)
    totals = {
        "decided": len(rows),
        "agreeing": counts["decided"],
        "flagged": len(rows),
        "uncertain": counts["claims"],
    }
    return ", ".join(
        f"{name} {counts[name] / max(total, 1):.1%} ({counts[name]} of {total})"
        for name, total in totals.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    for path in parser.parse_args().files:
        print(f"{path.name}: {summarize_set(path)}")


if __name__ == "__main__":
    main()

"""Compute the local chart judge's agreement with labelled captions and its recall on mutations."""

import hashlib
import json
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from scipy.stats import kendalltau

from judges.charts.claims import ChartCase, ChartVerdict, Claim, Verdict
from judges.charts.local import LocalChartJudge
from judges.charts.table import read_table
from judges.settings import JudgeSettings
from tests.support.chart_mutations import MUTATIONS

DEFAULT_TOLERANCE = 0.15


class Sentence(NamedTuple):
    """A row of CHOCOLATE, and the claims that the judge found in it."""

    row: dict[str, Any]
    claims: Sequence[Claim]

    @property
    def verdict(self) -> Verdict:
        found = {claim.verdict for claim in self.claims}
        if "unsupported" in found:
            return "unsupported"
        return "supported" if "supported" in found else "uncertain"

    @property
    def matches_label(self) -> bool:
        return self.verdict == ("supported" if self.row["supported"] else "unsupported")

    @property
    def is_only_out_of_context(self) -> bool:
        return set(self.row["errors"]) - {"grammatical_error"} == {"ooc_error"}


def judge_case(case: ChartCase, tolerance: float = DEFAULT_TOLERANCE) -> ChartVerdict:
    """Return the local judge's verdict on `case`."""
    (verdict,) = LocalChartJudge(JudgeSettings(tolerance=tolerance)).judge([case])
    assert isinstance(verdict, ChartVerdict), verdict
    return verdict


def read_jsonl(path: Path) -> list[dict[str, Any]]:
    """Return the objects of a JSON Lines file."""
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def judge_captions(
    data: Path, split: str, tolerance: float, per_sentence: bool
) -> list[list[Sentence]]:
    """Return each caption's sentences, judged as one text or else `per_sentence`."""
    captions = defaultdict(list)
    for row in read_jsonl(data / "chocolate" / f"{split}.jsonl"):
        captions[row["id"].rpartition("-")[0]].append(row)
    judged = []
    for rows in captions.values():
        table = (data / "chocolate" / rows[0]["table"]).read_text("utf-8")
        case = ChartCase(" ".join(r["claim"] for r in rows), read_table(table, rows[0]["title"]))
        claims, start, sentences = judge_case(case, tolerance).claims, 0, []
        for row in rows:
            end = start + len(row["claim"]) + 1
            sentence_claims: Sequence[Claim] = [
                c for c in claims if c.span and start <= c.span[0] < end
            ]
            if per_sentence:
                sentence_claims = judge_case(replace(case, response=row["claim"]), tolerance).claims
            sentences.append(Sentence(row, sentence_claims))
            start = end
        judged.append(sentences)
    return judged


def compute_caption_metrics(captions: list[list[Sentence]]) -> dict[str, Any]:
    """Return coverage, agreement with the labels, and Kendall's tau over captions."""
    sentences = [sentence for caption in captions for sentence in caption]
    counted = [sentence for sentence in sentences if not sentence.is_only_out_of_context]
    decided = [sentence for sentence in counted if sentence.verdict != "uncertain"]
    disagreements = Counter(sentence.verdict for sentence in decided if not sentence.matches_label)
    predicted = [sum(s.verdict != "unsupported" for s in c) / len(c) for c in captions]
    expected = [sum(s.row["supported"] for s in c) / len(c) for c in captions]
    return {
        "sentences": len(counted),
        "decided": len(decided),
        "decided_percent": 100 * len(decided) / len(counted),
        "agreement_percent": 100 * (1 - disagreements.total() / len(decided)),
        "disagreements_by_our_verdict": dict(disagreements),
        "out_of_context": dict(Counter(s.verdict for s in sentences if s.is_only_out_of_context)),
        "captions": len(captions),
        "kendall_tau": float(kendalltau(predicted, expected).statistic),
    }


def load_explanations(data: Path, split: str) -> dict[str, ChartCase]:
    """Load the explanations with reliable tables that the hash of their ID assigns to `split`."""
    return {
        row["id"]: ChartCase(row["response"], read_table(row["table"]), row["question"])
        for row in read_jsonl(data / "chartqa" / "explanations.jsonl")
        if row["source"] != "pew" and not row["table_suspect"]
        if hashlib.sha256(row["id"].encode()).digest()[0] % 2 == (split == "test")
    }


def compute_explanation_metrics(cases: dict[str, ChartCase]) -> dict[str, Any]:
    """Return the claims' verdict counts and the recall on errors injected into faithful cases."""
    verdicts = {name: judge_case(case) for name, case in cases.items()}
    counts = Counter(claim.verdict for verdict in verdicts.values() for claim in verdict.claims)
    faithful = {name: case for name, case in cases.items() if verdicts[name].faithful}
    detections: dict[str, list[bool]] = {}
    for kind, mutate in MUTATIONS.items():
        mutants = (mutate(case, random.Random(name)) for name, case in faithful.items())
        detections[kind] = [not judge_case(mutant).faithful for mutant in mutants if mutant]
    all_detections = [is_detected for results in detections.values() for is_detected in results]
    return {
        "explanations": len(cases),
        "faithful": len(faithful),
        "claims": dict(counts),
        "uncertain_percent": 100 * counts["uncertain"] / counts.total(),
        "injected_errors_detected": {
            kind: f"{sum(r)} of {len(r)}" for kind, r in detections.items()
        },
        "injected_error_recall_percent": 100 * sum(all_detections) / len(all_detections),
    }

"""Convert DePlot's output to `Evidence`, and limit the claims that such evidence may flag."""

import re
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from tqdm.auto import tqdm

from faithful_core.errors import get_first_field_error
from faithful_core.hashing import hash_file, hash_json
from faithful_core.images import open_image
from judges.base import Failure, Usage
from judges.cache import VerdictCache
from judges.charts.checks import (
    ArithmeticCheck,
    CellSelector,
    ComparisonCheck,
    ComputedCheck,
    StoredCheck,
    ValueCheck,
)
from judges.charts.claims import Claim
from judges.charts.deplot.model import (
    END_TOKEN,
    INSTRUCTION,
    MAX_NEW_TOKENS,
    MODEL_NAME,
    MODEL_REVISION,
    Token,
    generate_tokens,
)
from judges.charts.evidence import Evidence, Series
from judges.settings import LOCAL, JudgeSettings

# Part of the judge's identity. Change it with any change to `parse_tokens` or to what is flagged.
RULES_VERSION = 1

# Chosen on the development split of `benchmarks.judge_accuracy.local_vision_judge`.
MIN_CELL_PROBABILITY = 0.99

_BATCH_SIZE = 4
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_WORD_START = "\u2581"


class LocalVisionJudge:
    """Extracts `Evidence` from chart images with DePlot."""

    model = LOCAL

    def __init__(self, settings: JudgeSettings) -> None:
        self.usage = Usage()
        self._settings = settings
        self._cache = VerdictCache(settings.cache_dir)

    def describe(self) -> dict[str, Any]:
        """Return the weights and the version that identify this judge."""
        return {"model": LOCAL, "weights": f"{MODEL_NAME}@{MODEL_REVISION}", "rules": RULES_VERSION}

    def read(self, images: Sequence[Path]) -> list[Evidence | Failure]:
        """Return the evidence in each image. Tokens are cached by image content, across runs."""
        if not images:
            return []
        keys = list(map(get_cache_key, images))
        tokens_by_key = self._cache.get_many(keys)
        self.usage.cached += len(tokens_by_key)
        pending = {
            k: image for k, image in zip(keys, images, strict=True) if k not in tokens_by_key
        }
        if not self._settings.dry_run:
            tokens_by_key |= self._generate_and_cache(pending)
        return [
            parse_tokens([Token(*token) for token in tokens_by_key[key]])
            if key in tokens_by_key
            else Failure("a dry run reads no image")
            for key in keys
        ]

    def _generate_and_cache(self, image_by_key: dict[str, Path]) -> dict[str, list[Token]]:
        tokens_by_key: dict[str, list[Token]] = {}
        is_hidden = None if self._settings.progress and image_by_key else True
        with tqdm(desc="Reading charts", total=len(image_by_key), disable=is_hidden) as progress:
            for keys in batched(image_by_key, _BATCH_SIZE):
                outputs = generate_tokens([open_image(image_by_key[k]) for k in keys])
                batch = dict(zip(keys, outputs, strict=True))
                self._cache.put_many(batch)
                tokens_by_key |= batch
                self.usage.calls += len(keys)
                progress.update(len(keys))
        return tokens_by_key


def get_cache_key(image: Path) -> str:
    """Return the key under which DePlot's tokens for `image` are cached."""
    return hash_json(MODEL_NAME, MODEL_REVISION, INSTRUCTION, MAX_NEW_TOKENS, hash_file(image))


def parse_tokens(
    tokens: Sequence[Token], min_probability: float = MIN_CELL_PROBABILITY
) -> Evidence | Failure:
    """Parse DePlot's output. A value with a token below `min_probability` becomes unknown."""
    rows = _split_rows(tokens)
    if tokens and tokens[-1].text != END_TOKEN:
        rows[-1:] = [[Token("\u2026", 0.0)]]  # stands for the rows after the token limit
    title = ""
    if rows and rows[0][0].text == "TITLE":
        title = " ".join(cell.text for cell in rows.pop(0)[1:])
    header, *body = rows or [[]]
    if len(header) == 2 and body and header[1].text.replace(".", "").isdecimal():
        header, body = [Token("", 1.0)] * 2, rows

    def get_value(row: list[Token], column: int) -> str:
        is_reliable = len(row) == len(header) and row[column].probability >= min_probability
        return row[column].text if is_reliable else ""

    series = [
        (header[column].text, tuple(get_value(row, column) for row in body))
        for column in range(1, len(header))
    ]
    if not body or not series:
        return Failure("DePlot found no table in the image")
    try:
        return Evidence(
            title=title,
            category_axis=header[0].text,
            categories=tuple(row[0].text for row in body),
            series=tuple(Series(name=name, values=values) for name, values in series),
        )
    except ValidationError as error:
        return Failure(f"DePlot's table is invalid: {get_first_field_error(error).message}")


def _split_rows(tokens: Sequence[Token]) -> list[list[Token]]:
    """Join the tokens of each cell. A cell's probability is the lowest of its tokens'."""
    rows: list[list[list[Token]]] = [[[]]]
    for token in tokens:
        if token.text == "<0x0A>":
            rows.append([[]])
        elif token.text.strip(_WORD_START) == "|":
            rows[-1].append([])
        elif token.text != END_TOKEN:
            rows[-1][-1].append(token)
    return [list(map(_join_tokens, row)) for row in rows if any(row)]


def _join_tokens(tokens: Sequence[Token]) -> Token:
    content = b"".join(
        bytes.fromhex(byte[1]) if (byte := _BYTE_TOKEN.fullmatch(text)) else text.encode()
        for text, _ in tokens
    )
    text = content.decode(errors="replace").replace(_WORD_START, " ").strip()
    return Token(text, min((token.probability for token in tokens), default=1.0))


def withhold_unreliable_flag(claim: Claim, evidence: Evidence) -> Claim:
    """Return `claim`, as uncertain if an error in DePlot's `evidence` could have caused its flag.

    DePlot misspells labels and invents axis titles, so a flag must cite values. A check that
    scans the table, such as a rank, also requires that no value is unknown.
    """
    if claim.verdict != "unsupported" or not claim.checks:
        return claim
    if all(isinstance(check, ArithmeticCheck) for check in claim.checks):
        return claim
    is_complete = all(all(series.values) for series in evidence.series)
    if claim.cells and (is_complete or all(map(_reads_named_cells, claim.checks))):
        return claim
    reason = f"{claim.reason} (not flagged: the local vision judge may have misread the chart)"
    return claim.replace(verdict="uncertain", reason=reason, corrections=())


def _reads_named_cells(check: StoredCheck) -> bool:
    match check:
        case ValueCheck():
            selectors: Sequence[CellSelector] = [check.cells]
        case ComparisonCheck():
            selectors = [check.left, check.right]
        case ComputedCheck():
            selectors = check.operands
        case _:
            return isinstance(check, ArithmeticCheck)
    return all(cells.labels and cells == CellSelector(labels=cells.labels) for cells in selectors)

import re

import pytest
from PIL import Image

from judges.base import Failure
from judges.cache import VerdictCache
from judges.charts.deplot.judge import get_cache_key, parse_tokens
from judges.charts.deplot.model import END_TOKEN, Token
from judges.settings import read_settings
from lmms_faithful import dry_run, score, submit

TABLE = "Country | Sales \n Peru | 48 \n Chile | 12 \n Chad | 30"


def make_tokens(text, *, is_complete=True):
    """Tokenize `text` as DePlot does. A word that ends with "?" gets a low probability."""
    tokens = [
        Token("<0x0A>", 1.0)
        if word == "\n"
        else Token("\u2581" + word.rstrip("?"), 0.5 if word.endswith("?") else 1.0)
        for word in re.findall(r"\S+|\n", text)
    ]
    return tokens + [Token(END_TOKEN, 1.0)] * is_complete


@pytest.fixture
def make_rows(tmp_path, monkeypatch):
    """Return a function that makes rows about an image whose DePlot output is in the cache."""
    monkeypatch.setenv("FAITHFUL_VISION_JUDGE", "local")
    Image.new("RGB", (8, 8)).save(image := tmp_path / "chart.png")

    def make_cached_rows(table, *responses):
        if table:
            cache = VerdictCache(read_settings().cache_dir)
            cache.put_many({get_cache_key(image): make_tokens(table)})
        return [{"image": str(image), "response": response} for response in responses]

    return make_cached_rows


def get_verdicts(run):
    return [claim["verdict"] for sample in run.samples for claim in sample["claims"]]


def test_parse_tokens_reads_title_series_and_unknown_values():
    evidence = parse_tokens(
        make_tokens("TITLE | Car sales \n Year | A | B \n 2019 | 1 | 2? \n 2020 | 3")
    )
    assert (evidence.title, evidence.categories) == ("Car sales", ("2019", "2020"))
    assert [(s.name, s.values) for s in evidence.series] == [("A", ("1", "")), ("B", ("", ""))]


def test_parse_tokens_decodes_byte_tokens():
    *tokens, end = make_tokens("Item | Cost \n Pie | 3")
    evidence = parse_tokens([*tokens, Token("<0xC2>", 1.0), Token("<0xA3>", 1.0), end])
    assert evidence.series[0].values == ("3£",)


def test_parse_tokens_does_not_use_truncated_row():
    assert parse_tokens(make_tokens(TABLE, is_complete=False)).series[0].values == ("48", "12", "")


@pytest.mark.parametrize("text", ["", "TITLE | Sales", "Country | Sales", "Peru \n Chile"])
def test_parse_tokens_fails_without_table(text):
    assert isinstance(parse_tokens(make_tokens(text)), Failure)


def test_local_vision_judge_flags_only_contradicted_values(make_rows, tmp_path):
    responses = ["Peru has 48.", "Peru has 90.", "Chile is the highest.", "Brazil has 5."]
    run = score(make_rows(TABLE, *responses), task="chart_faithfulness", output=tmp_path / "run")
    assert get_verdicts(run) == ["supported", "unsupported", "unsupported", "uncertain"]
    assert run.record.evidence == {"vision judge local": 4}
    strict_run = score(run.directory, tolerance=0, output=tmp_path / "strict")
    assert get_verdicts(strict_run) == get_verdicts(run)
    assert submit(run, tmp_path / "submission").rejection_reason is None


def test_local_vision_judge_does_not_flag_unknown_value_or_rank(make_rows, tmp_path):
    rows = make_rows(f"{TABLE}?", "Peru has 90.", "Chad has 90.", "Chile is the highest.")
    run = score(rows, task="chart_faithfulness", output=tmp_path / "run")
    assert get_verdicts(run) == ["unsupported", "uncertain", "uncertain"]


def test_dry_run_does_not_run_deplot(make_rows):
    assert dry_run(make_rows(None, "Peru has 48."), task="chart_faithfulness").calls == 0

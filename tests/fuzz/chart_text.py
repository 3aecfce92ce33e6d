"""Generate garbled responses and run the chart judge's answer, cell and claim parsers on them."""

from collections.abc import Callable
from random import Random

from judges.charts.answers.matching import grade_response
from judges.charts.claims import ChartCase
from judges.charts.evidence import Evidence
from judges.charts.local import LocalChartJudge
from judges.charts.table import read_table
from judges.charts.text.lexicon import CUES, PHRASE_TAGS
from judges.charts.text.numbers import parse_number
from judges.settings import JudgeSettings

TABLES = [
    read_table("Year,Exports,Imports\n2019,150,-\n2018,120,70\n2017,0,-85.5", "Trade"),
    read_table("Country,Share\nPeru,45%\nChile,30%\nOther,15%\nTotal,90%", "Shares by country"),
    read_table("Rating,2018,2019\n1,7,12\n2,1.2M,21\n65+,33,2019"),
    Evidence(categories=("Peru",), series=({"values": ("-",)},), title="x", chart_type="bar"),
]
_SENTENCES = [
    "The value for Peru (Exports) is 150 , and the chart shows 70 for Imports in 2018 .",
    "Exports rose by 25% from 2018 to 2019 , from 120 to 150 , more than twice Imports .",
    "The difference between the highest and the lowest is 150 - 70 = 80 .",
    "The sum of Peru , Chile and Other is ( 45% + 30% + 15% ) / 3 = 30% of 90% .",
    "There are 3 values above 15% : Peru ( 45% ) , followed by Chile , which is second .",
    "The countries between 15% and 45% are : \n- Peru : 45% \n- Chile : just over 30% \n",
    "| Year | Exports | Gap | \n| 2019 | 150 | 50 | \n",
    "Compared to 2018 , the number of bars is 2 , and Exports never fell below 0 .",
    "To find it , we see that \\frac{ 150 }{ 120 } = 1.25 . \nFinal answer : ** 1.25 **",
]
_WORDS = sorted({*PHRASE_TAGS, *" ".join(_SENTENCES).split(" "), *frozenset.union(*CUES.values())})
_UNUSUAL_TOKENS = [
    "Atlantis",
    "2030",
    "3018",
    "1990s",
    "0",
    "-4",
    "1e9",
    "'19",
    "²",
    "٣",
    "\0",
    '"',
    "\\boxed{",
]

Parser = Callable[[str, Evidence, str], object]
PARSERS: dict[str, Parser] = {
    "answer": lambda text, _, question: grade_response(text, question, "45"),
    "cell": lambda text, _, __: parse_number(text),
    "claim": lambda *case: LocalChartJudge(JudgeSettings()).judge([ChartCase(*case)]),
}


def generate_garbled_text(rng: Random) -> str:
    """Return up to three sentences with words deleted, repeated, replaced or truncated."""
    words = " ".join(rng.choices(_SENTENCES, k=rng.randint(1, 3))).split(" ")
    for _ in range(rng.randint(1, 8)):
        index = rng.randrange(len(words) + 1)
        replacement = rng.choices(
            rng.choice([_WORDS, _UNUSUAL_TOKENS, words or _UNUSUAL_TOKENS]), k=rng.randint(0, 2)
        )
        words[index : index + rng.choice([0, 1, 1, 2, 6, 99])] = replacement
    return " ".join(words)


def run_fuzzer(case_count: int, seed: int) -> None:
    """Run every parser on `case_count` texts. An exception gets its input as a note."""
    rng = Random(seed)
    for _ in range(case_count):
        text, table, question = (
            generate_garbled_text(rng),
            rng.choice(TABLES),
            generate_garbled_text(rng) * rng.randint(0, 1),
        )
        for parse in PARSERS.values():
            try:
                parse(text, table, question)
            except Exception as error:
                error.add_note(f"{text=}, {question=}, categories={table.categories}")
                raise

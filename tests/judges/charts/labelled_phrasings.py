"""Load the model-written responses in `phrasings.txt` and `voices.txt`, with their tables."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from judges.charts.claims import ChartCase
from judges.charts.table import read_table

TABLES = {
    "bars": "Country,Sales in million euros\n"
    "United States,75\nGermany,48.2\nUnited Kingdom,31.5\nFrance,20\nSpain,9.4",
    "years": "Year,Exports,Imports\n2020*,130,45\n2019,150,60\n2018,120,70\n"
    "2017,100,85\n2016,80,90",
    "wide": "Country,2000,2001,2002\nChile,8,12.5,19\nPeru,22,17,11",
    "quarters": "Quarter,Revenue\nQ1 2020,-\nQ4 2019,$900K\nQ3 2019,$1.2M\nQ2 2019,$700K",
    "categories": "Category,Value\nCategory A,75\nCategory B,60\nCategory C,40",
    "ages": "Characteristic,Men,Women,Total\n18-24 years,34%,41%,38%\n"
    "25-34 years,52%,47%,49%\n35-54 years,61%,58%,60%\n55 years and older,28%,19%,23%",
    "revenue": "Characteristic,Revenue in million U.S. dollars\n2021*,812.4\n"
    "2020,640.1\n2019,755.9\n2018,701.2\n2017,655\n2016,590.3\n2015,602.8",
    "deaths": 'Country,"Deaths per 100,000 people, 2004"\nSouth Africa,88.2\n'
    "World,41.5\nNew Zealand,23.7\nUnited States,19.9\nAfrica,64\nJapan,7.3",
    "opinions": "Characteristic,2018,2019\nStrongly agree,22%,25%\n"
    "Somewhat agree,31%,33%\nNeither agree nor disagree,17%,12%\n"
    "Somewhat disagree,19%,21%\nStrongly disagree,11%,9%",
    "pie": "Item,Share of spending\nRent,45%\nFood,30%\nTravel,15%\nOther,10%",
    "phones": "Brand,Q1 2022,Q2 2022,Q3 2022,Q4 2022\nApple,18%,16%,17%,23%\n"
    "Samsung,24%,21%,22%,19%\nXiaomi,12%,14%,13%,11%\nOppo,9%,10%,8%,7%",
    "rain": "Month,Rainfall (mm)\nJan,78\nFeb,61\nMar,55\nApr,42\nMay,30\nJun,12\nJul,5\nAug,9\n"
    "Sep,34\nOct,88\nNov,112\nDec,96",
    "jobless": "Year,Unemployment rate\n2020,8.1%\n2019,3.7%\n2018,3.9%\n2017,4.4%\n2016,4.9%\n"
    "2015,5.3%\n2014,6.2%\n2013,7.4%\n2012,8.3%\n2011,8.9%\n2010,9.6%\n2009,9.3%\n2008,5.8%",
    "profit": "Year,Net income\n2015,-42\n2016,-15\n2017,8\n2018,36\n2019,61\n2020,-27\n2021,94",
    "survey": "Issue,Democrats,Republicans,Independents\nClimate change,78,21,52\n"
    "Immigration,39,72,48\nHealth care,84,55,67\nThe economy,66,88,75\nGun policy,71,34,45",
    "players": "Player,Points\nLeBron James,38652\nKareem Abdul-Jabbar,38387\nKarl Malone,36928\n"
    "Kobe Bryant,33643\nMichael Jordan,32292\nDirk Nowitzki,31560",
    "energy": "Year,Coal,Natural gas,Renewables\n1990,520,210,40\n2000,480,330,75\n"
    "2010,390,450,160\n2020,180,470,410",
    "apps": "App,Users\nFacebook,2910\nYouTube,2562\nWhatsApp,2000\nInstagram,1478\nTikTok,1000\n"
    "Snapchat,557\nPinterest,444",
    "medals": "Nation,Rank,Gold,Silver,Bronze,Total\nAvalon,1,6,2,1,9\nBrava,2,2,3,1,6\n"
    "Corsia,3,1,0,2,3\nDorne,4,0,1,0,1\nElbia,5,0,0,1,1",
    "races": "Year,Rank,Finish,Laps,Earnings\n1971,9,4,200,48300\n1972,14,21,90,12650\n"
    "1973,3,2,200,91720\n1974,20,30,12,9840",
    "league": "Club,W,L,Pts\nAshby,7,1,21\nBrill,5,3,15\nCorfe,5,3,15\nDeal,1,7,3",
    "airports": "Airport,Rank,Total passengers,Domestic passengers\nLima,1,900,200\n"
    "Cusco,2,400,350",
    "titles": "Country,Sprint,Relay,Hurdles,Total\nChile,9,4,5,18\nPeru,2,3,1,6\nMali,1,1,4,6",
    "referendum": 'Country,"No, it is not necessary","Yes, it is necessary"\nChile,41%,57%\n'
    "Peru,70%,28%\nMali,62%,35%",
    "pupils": "Group,Walk,Cycle\nBoys year 5,30%,22%\nBoys year 6,28%,25%\nBoys year 7,26%,31%\n"
    "Girls year 5,38%,12%\nGirls year 6,41%,10%\nGirls year 7,44%,9%",
    "visits": "Year,Visitors\n2011,310\n2012,290\n2013,420\n2014,760\n2015,980\n2016,700\n"
    "2017,520\n2018,610\n2019,450",
    "members": "Year,Members\n2015,640\n2016,810\n2017,930\n2018,1120\n2019,1400",
    "ratings": "Rating,Men,Women\n1,7,12\n2,14,21\n3,33,38\n4,46,29",
}
TITLES = {
    "visits": "Number of museum visitors in Chile from 2011 to 2019 (in thousands)",
    "phones": "Global smartphone market share by vendor",
    "rain": "Average monthly rainfall in Lisbon",
    "jobless": "Unemployment rate in the United States from 2008 to 2020",
    "profit": "Net income of Acme from 2015 to 2021 (in million U.S. dollars)",
    "energy": "Electricity generation by source (TWh)",
    "apps": "Social networks as of January 2022, by monthly active users (in millions)",
}

_SUBSTITUTION = re.compile("«(.*?)→(.*?)»")


class LabelledPhrasing(NamedTuple):
    """A response and its expected verdict marker, as defined at the top of `phrasings.txt`."""

    table_name: str
    case: ChartCase
    marker: str


def load_phrasings() -> Iterator[LabelledPhrasing]:
    """Yield each response, followed by one false variant per substitution in it."""
    for file_name in ("phrasings.txt", "voices.txt"):
        for line in Path(__file__).with_name(file_name).read_text("utf-8").splitlines():
            marker, _, text = line.partition(" ")
            if marker == "@":
                table_name, _, question = text.partition(" ")
                evidence = read_table(TABLES[table_name], TITLES.get(table_name, ""))
            elif marker not in ("", "#"):
                false_variants = [(variant, "-") for variant in _make_false_variants(text)]
                for variant, expected in [(text, marker), *false_variants]:
                    response = _SUBSTITUTION.sub(r"\1", variant).replace("\\n", "\n")
                    case = ChartCase(response, evidence, question)
                    yield LabelledPhrasing(table_name, case, expected)


def _make_false_variants(text: str) -> list[str]:
    return [
        text[: match.start()] + match[2] + text[match.end() :]
        for match in _SUBSTITUTION.finditer(text)
    ]

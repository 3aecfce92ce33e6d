import pytest

from judges.charts.parser.tagging import retagging
from judges.charts.parser.tagging.retagging import RETAG_RULES
from judges.charts.parser.tagging.tagger import tag_tokens
from judges.charts.table import read_table
from judges.charts.text.lexicon import Role
from judges.charts.text.tokens import tokenize
from judges.charts.verification.table_index import get_table_index

TABLE = get_table_index(read_table("Brand,Growth\nAcme,45%\nZenith,-30%"))

# The rule, a sentence, the word that the rule retags, and the word's resulting role.
EXAMPLES = [
    ("ratio_denominator", "a ratio of 1.5 to 1", "1", Role.WORD),
    ("multiplier", "more than three times the rest", "three", Role.MULTIPLE),
    ("odds", "about one in five agree", "one", Role.NUMBER),
    ("number", "deaths per 1000 people", "1000", Role.WORD),
    ("cardinal", "it is four times higher", "four", Role.NUMBER),
    ("comparative_as_superlative", "more than any other", "more", Role.HIGHEST),
    ("operator_between_labels", "Acme - Zenith = 75", "-", Role.OPERATION),
    ("hedge_as_bound", "slightly above Zenith", "slightly above", Role.BOUND),
    ("over_as_preposition", "over several years", "over", Role.FILLER),
    ("trend_word_in_heading", "the growth is high", "growth", Role.WORD),
    ("excluded_label", "the sum outside Acme", "acme", Role.OPERATION),
    ("fraction", "it rose by a third", "a third", Role.NUMBER),
    ("stative_fall", "it falls below 30", "falls", Role.LINK),
    ("percent_of_total", "45% of the total", "total", Role.FILLER),
    ("ordinal_place", "in second place", "place", Role.HIGHEST),
    ("divide_as_noun", "the widest divide", "divide", Role.OPERATION),
    ("lost_as_negative_value", "it lost 30", "lost", Role.UNIT),
    ("largest_loss", "the largest loss", "largest", Role.LOWEST),
    ("frequency", "it was above 5 only once", "once", Role.CARDINAL),
    ("number_word", "Acme had no growth", "no", Role.NUMBER),
    ("top_as_bound", "Acme topped 40%", "topped", Role.BOUND),
    ("majority", "a majority chose Acme", "majority", Role.NUMBER),
    ("indefinite_year", "in a year with growth", "a year", Role.FILLER),
    ("most_as_quantifier", "most buyers agree", "most", Role.QUANTIFIER),
    ("lead_as_gap", "its lead grew", "lead", Role.OPERATION),
    ("change_as_rate", "Acme grew by 45%", "grew", Role.LINK),
    ("matches_as_noun", "it won 3 matches", "matches", Role.WORD),
    ("earlier_episode", "after this dip", "dip", Role.FILLER),
    ("chart_suggests", "the chart suggests a rise", "suggests", Role.LINK),
    ("category_noun", "all brands", "brands", Role.COUNTED),
]


def get_roles(text):
    return {term.word: term.role for term in tag_tokens(tokenize(text), text, TABLE)}


@pytest.mark.parametrize(("name", "text", "word", "role"), EXAMPLES)
def test_retag_rule_is_what_assigns_role(monkeypatch, name, text, word, role):
    assert get_roles(text)[word] is role
    other_rules = {
        key: [rule for rule in rules if rule.__name__ != f"_retag_{name}"]
        for key, rules in RETAG_RULES.items()
    }
    monkeypatch.setattr(retagging, "RETAG_RULES", other_rules)
    assert get_roles(text)[word] is not role


def test_retag_terms_turns_versus_between_numbers_into_conjunction():
    assert list(get_roles("(72% vs. 39%)")) == ["(", "72%", "and", "39%", ")"]

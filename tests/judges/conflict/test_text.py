import pytest
from hypothesis import given
from hypothesis import strategies as st

from judges.conflict.text import (
    is_negative_answer,
    normalize_text,
    remove_leading_statements,
    split_sentences,
    split_windows,
    split_words,
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I\u2019m sorry, but there **isn't** a dog.", ["I'm sorry, but there isn't a dog."]),
        ("It's 3.5 m long, e.g. a van. It is red", ["It's 3.5 m long, e.g. a van.", "It is red"]),
        ("## Items\n\n1. A cup\n- A pen\n---", ["Items.", "A cup.", "A pen"]),
        ('It says "Stop." Nothing else.', ['It says "Stop."', "Nothing else."]),
        ("2.", ["2."]),
        (" ?!\n", []),
    ],
)
def test_split_sentences_removes_markdown(text, expected):
    assert split_sentences(text) == expected


def test_split_sentences_wraps_long_sentence_without_losing_words():
    text = " ".join(f"word{number}" for number in range(500))
    parts = split_sentences(text)
    assert max(map(len, parts)) <= 350
    assert split_words(" ".join(parts)) == split_words(text)


def test_normalize_text_disables_special_tokens():
    assert normalize_text("Red. [SEP] No dog.") == "Red. (SEP) No dog."


@given(st.lists(st.text("ab", min_size=1, max_size=10)), st.integers(10, 40))
def test_split_windows_keeps_every_sentence_within_limit(sentences, max_characters):
    windows = split_windows(sentences, max_characters)
    assert [sentence for window in windows for sentence in window] == sentences
    assert all(0 < len(" ".join(window)) <= max_characters for window in windows)


@pytest.mark.parametrize(
    ("reference", "expected"),
    [("None.", True), ("There are no cars.", True), ("0", True), ("0.5", False), ("North.", False)],
)
def test_is_negative_answer_matches_first_word(reference, expected):
    assert is_negative_answer(reference) is expected


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Sales fell. Why? Be brief.", "Why? Be brief."),
        ("Why did sales fall?", "Why did sales fall?"),
        ("Sales fell. Explain that.", "Sales fell. Explain that."),
    ],
)
def test_remove_leading_statements_keeps_question_and_instructions(question, expected):
    assert remove_leading_statements(question) == expected

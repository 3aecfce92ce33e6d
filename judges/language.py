"""Language identification for the local judges, which read only English."""

import re
import unicodedata
from functools import cache
from typing import TYPE_CHECKING

from judges.base import Failure

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

_WORD = re.compile(r"[^\W\d_]+(?:'[^\W\d_]+)*")
_QUOTATION_OR_CODE = re.compile(
    r'"[^"\n]{1,200}"|\u201c[^\u201d\n]{1,200}\u201d|`[^`\n]{1,200}`|https?://\S+'
)
# Latin letters, with at most one Greek letter: a symbol in a formula.
_LATIN_WORD = re.compile(r"[\0-\u024f\u1e00-\u1eff]*[\u0370-\u03ff]?[\0-\u024f\u1e00-\u1eff]*")
_MIN_WORD_COUNT = 3
_MIN_LOWERCASE_WORD_COUNT = 2
# How many times more probable than English the best language must be.
_MIN_ODDS = 20.0
# The identifier also labels English text as Nigerian Pidgin or as "no linguistic content".
_ENGLISH_LABELS = frozenset({"en", "pcm", "zxx"})


def detect_foreign_language(text: str, context: str = "") -> str | None:
    """Return the ISO 639 code of the language of `text`, or None if it may be English.

    Numbers, markup, code and quotations are ignored. Text in Latin script that is too short to
    identify gives None.

    Args:
        text: The text to identify.
        context: Words that `text` may copy without being in their language, such as the question,
            the reference answer or the labels of a chart.
    """
    prose = _QUOTATION_OR_CODE.sub(" ", text)
    words = _split_words(prose)
    context_words = set(_split_words(context.casefold()))
    new_words = [word for word in words if word.casefold() not in context_words]

    # UTF-8 bytes weigh a Chinese character as three Latin letters, which is closer to its content.
    non_latin_text = "".join(word for word in new_words if not _LATIN_WORD.fullmatch(word))
    if 2 * len(non_latin_text.encode()) > len("".join(words).encode()):
        return str(_load_identifier().classify(re.sub("[A-Za-z]", "", prose))[0])

    # A capitalized word may be a name, whose spelling says nothing of the sentence around it.
    lowercase_word_count = sum(word.islower() and len(word) > 1 for word in new_words)
    if len(words) < _MIN_WORD_COUNT or lowercase_word_count < _MIN_LOWERCASE_WORD_COUNT:
        return None
    ranking = _load_identifier().rank(" ".join(words))
    english_probability = max(value for label, value in ranking if label in _ENGLISH_LABELS)
    language, probability = ranking[0]
    return str(language) if probability > _MIN_ODDS * english_probability else None


def find_language_failure(response: str, context: str = "") -> Failure | None:
    """Return a `Failure` if `detect_foreign_language(response, context)` finds a language."""
    language = detect_foreign_language(response, context)
    if language is None:
        return None
    return Failure(
        f"The local judge reads only English, but the response's language is {language!r}. "
        "Use an LLM judge."
    )


def _split_words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).replace("\u2019", "'"))


@cache
def _load_identifier() -> "LanguageIdentifier":
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)

"""Match a chart's labels in text by their common variants: "US", "Q3 '19", "imports", "Irving"."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import pycountry

from judges.charts.text.lexicon import LABEL_ALIASES, PHRASE_TAGS
from judges.charts.text.tokens import Token, is_year, tokenize

Keys = tuple[str, ...]
Label = tuple[int, int]  # an axis (0 for categories, 1 for series) and an index on it

_MAX_LABEL_TOKENS = 40
_OPTIONAL_WORDS = frozenset({"the", "to", "and"})
_NEGATION_KEY = "not"
_STANDINGS_WORDS = {
    "w": "wins",
    "l": "losses",
    "d": "draws",
    "pf": "points for",
    "pa": "points against",
}
_CONJUNCTIONS = frozenset({",", "and", "&", "/"})
_NAME_CONNECTORS = frozenset({"of", "the", "in", "to", "-", "/", '"', "a", "on", "for"})


class LabelMatch(NamedTuple):
    """The labels that the tokens before index `end` refer to. `is_full`: no word is omitted."""

    labels: frozenset[Label]
    end: int
    is_full: bool


@lru_cache(maxsize=65_536)
def get_match_keys(text: str) -> Keys:
    """Return the match keys of the words and numbers in `text`, without optional words."""
    tokens = [token for token in tokenize(text) if token.key]
    return tuple(token.key for token in tokens if token.word not in _OPTIONAL_WORDS)


@cache
def _load_geographic_aliases() -> dict[Keys, frozenset[Keys]]:
    groups = [
        [getattr(country, name, country.name) for name in ("name", "common_name", "official_name")]
        for country in pycountry.countries
    ]
    aliases: dict[Keys, frozenset[Keys]] = {}
    for group in groups + LABEL_ALIASES:
        names = frozenset(map(get_match_keys, group))
        names = names.union(*(aliases.get(name, ()) for name in names))
        aliases |= dict.fromkeys(names, names)
    return aliases


def is_geographic_name(text: str) -> bool:
    """Return whether `text` names a country, or a region listed in phrases.toml."""
    return get_match_keys(text) in _load_geographic_aliases()


def get_geographic_aliases(name: str) -> frozenset[Keys]:
    """Return the match keys of every name of the country or region `name`."""
    return _load_geographic_aliases().get(get_match_keys(name), frozenset())


def _generate_label_aliases(label: str) -> Iterator[Keys]:
    """Yield the aliases of `label`: "Korea (South)" is also "Korea" and "Republic of Korea"."""
    head = re.split(r"[(:]|(?<!\d) - ", label)[0]
    yield get_match_keys(head)
    if (keys := get_match_keys(label))[:1] and "+" in keys and keys[0].isdecimal():  # "60+"
        yield from (("over", keys[0], "s"), ("age", "over", keys[0]))
    if len(label) == 3 and label.isupper() and (country := pycountry.countries.get(alpha_3=label)):
        head = country.name
    yield from get_geographic_aliases(head)


def _is_open_range_conjunction(tokens: Sequence[Token], index: int) -> bool:
    """Return whether the token at `index` is the "and" of "55 and older"."""
    return tokens[index].word in ("and", "or") and any(
        t.key == "+" for t in tokens[index + 1 : index + 2]
    )


class LabelIndex:
    """An index of both axes' labels.

    Args:
        axes: The labels of each axis, as printed.
        expanded_axes: The same labels with four-digit years. Both forms match.
        topic_keys: The match keys of the title's words, which identify no label.
    """

    def __init__(
        self,
        axes: Sequence[Sequence[str]],
        expanded_axes: Sequence[Sequence[str]],
        topic_keys: frozenset[str],
    ) -> None:
        self._labels_by_name: dict[Keys, set[Label]] = defaultdict(set)
        self._labels_by_key: dict[str, set[Label]] = defaultdict(set)
        self._keys_by_label: dict[Label, Keys] = {}
        self._compound_labels: set[Label] = set()
        self._single_word_labels: dict[str, set[Label]] = {}
        labels_by_alias: dict[Keys, set[Label]] = defaultdict(set)
        for axis, texts in enumerate(axes):
            is_standings = {"w", "l"} <= set(map(str.casefold, texts))
            for position, (text, expanded) in enumerate(
                zip(texts, expanded_axes[axis], strict=False)
            ):
                label = (axis, position)
                self._keys_by_label[label] = keys = get_match_keys(expanded)[:_MAX_LABEL_TOKENS]
                self._labels_by_name[keys].add(label)
                if text.isalpha() and len(text) > 6:
                    self._single_word_labels.setdefault(text.casefold(), set()).add(label)
                for key in keys:
                    self._labels_by_key[key].add(label)
                for alias in _generate_label_aliases(text):
                    labels_by_alias[alias].add(label)
                if is_standings and (word := _STANDINGS_WORDS.get(text.casefold())):
                    labels_by_alias[get_match_keys(word)].add(label)
                if re.search(r"[,&/]|\band\b", text, re.IGNORECASE):
                    self._compound_labels.add(label)
        self._labels_by_name = {**labels_by_alias, **self._labels_by_name}
        self._name_prefixes = {
            name[:length] for name in self._labels_by_name for length in range(1, len(name) + 1)
        }
        self.keys = frozenset(self._labels_by_key)
        self.shared_keys = frozenset(
            key
            for texts in expanded_axes
            if len(texts) > 1
            for key in frozenset.intersection(*(frozenset(get_match_keys(text)) for text in texts))
        )
        self._ambiguous_keys = topic_keys | self.shared_keys

    def find_by_first_key(self, key: str) -> frozenset[Label]:
        """Return the labels that start with `key`, unless every label of an axis contains it."""
        if key in self.shared_keys:
            return frozenset()
        return frozenset(
            label
            for label in self._labels_by_key.get(key, ())
            if self._keys_by_label[label][0] == key
        )

    def match_at(self, tokens: Sequence[Token], start: int) -> LabelMatch | None:
        """Return the longest label match that starts at `tokens[start]`."""
        key = tokens[start].key
        if self._single_word_labels and start + 1 < len(tokens):  # "match day" for "Matchday"
            end = start + 2 + (tokens[start + 1].word == "-")
            joined = tokens[start].word + tokens[min(end, len(tokens)) - 1].word
            if joined in self._single_word_labels:
                return LabelMatch(frozenset(self._single_word_labels[joined]), end, is_full=True)
        if key not in self._labels_by_key and (key,) not in self._name_prefixes:
            return None
        full, partial = self._match_full(tokens, start), self._match_partial(tokens, start)
        return partial if partial and (not full or partial.end > full.end) else full

    def _match_full(self, tokens: Sequence[Token], start: int) -> LabelMatch | None:
        match, has_conjunction = None, False
        keys: Keys = ()
        is_interval = start > 0 and tokens[start - 1].word == "between"  # for "25 to 29 years"
        is_interval = is_interval and tokens[start].number is not None
        for index in range(start, min(len(tokens), start + 2 * _MAX_LABEL_TOKENS)):
            token = tokens[index]
            has_conjunction |= token.word in _CONJUNCTIONS and not is_interval
            if not token.key or token.word in _OPTIONAL_WORDS:
                continue
            keys += (token.key,)
            if keys not in self._name_prefixes:
                break
            labels = self._labels_by_name.get(keys, set())
            if labels := labels & self._compound_labels if has_conjunction else labels:
                match = LabelMatch(frozenset(labels), index + 1, is_full=True)
        return match

    def _match_partial(self, tokens: Sequence[Token], start: int) -> LabelMatch | None:
        """Match consecutive words, in any order, that only some labels contain."""
        labels = self._labels_by_key.get(tokens[start].key)
        if not labels or tokens[start].word in _NAME_CONNECTORS:
            return None
        matched, end = [tokens[start]], start + 1
        for index in range(start + 1, min(len(tokens), start + _MAX_LABEL_TOKENS)):
            token = tokens[index]
            if token.word in _NAME_CONNECTORS or (
                matched[0].number and _is_open_range_conjunction(tokens, index)
            ):
                continue
            narrower = labels & self._labels_by_key.get(token.key, set())
            if not narrower or any(token.key == seen.key for seen in matched):
                break
            labels, end = narrower, index + 1
            matched.append(token)
        keys = {token.key for token in matched}
        if full := {label for label in labels if keys.issuperset(self._keys_by_label[label])}:
            return LabelMatch(frozenset(full), end, is_full=True)
        if len(labels) > 1 and _NEGATION_KEY not in keys and len(matched) > 1:
            # "it is necessary" is not "No, it is not necessary"
            labels = labels - self._labels_by_key.get(_NEGATION_KEY, set()) or labels
            if len(labels) == 1:
                return LabelMatch(frozenset(labels), end, is_full=False)
        number_count = sum(token.number is not None for token in matched)
        if len(matched) > 1 and (number_count > 1 or (number_count and not matched[0].number)):
            return LabelMatch(frozenset(labels), end, is_full=False)
        if any(map(self._is_distinctive, matched)):
            return LabelMatch(frozenset(labels), end, is_full=False)
        return None

    def _is_distinctive(self, token: Token) -> bool:
        if token.number:
            return is_year(token) and token.key not in self.shared_keys
        return token.key not in self._ambiguous_keys and (
            token.word not in PHRASE_TAGS or token.word == "may"
        )

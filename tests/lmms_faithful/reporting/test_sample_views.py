from hypothesis import given
from hypothesis import strategies as st

from lmms_faithful.reporting.sample_views import split_at_claims

SPANS = st.lists(st.none() | st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=6)


@given(st.text(max_size=25), SPANS)
def test_split_at_claims_preserves_text_for_overlapping_spans(text, spans):
    segments = list(split_at_claims(text, spans))
    assert "".join(segment for segment, _ in segments) == text
    for segment, claim_index in segments:
        assert claim_index is None or text[slice(*spans[claim_index])].endswith(segment)

from lmms_faithful.datasets.conflicts import vocabulary


def test_vocabulary_refers_only_to_defined_classes_and_attributes():
    lists = (
        vocabulary.OFTEN_UNANNOTATED,
        vocabulary.BACKGROUND,
        vocabulary.RARELY_SINGLE,
        vocabulary.ELEVATED,
    )
    named = set(vocabulary.CONFUSABLE).union(
        *lists,
        *vocabulary.INDICATED_CLASSES.values(),
        *(noun.senses for noun in vocabulary.NOUNS.values()),
        *(predicate.landmarks or () for predicate in vocabulary.PREDICATES.values()),
    )
    assert named <= set(vocabulary.OBJECT_GROUPS)
    for group in vocabulary.OBJECT_GROUPS.values():
        assert group.attributes <= set(vocabulary.ATTRIBUTES)

import pytest

from faithful_core.errors import UserError
from lmms_eval_tasks.data.row import Row
from trainers.data.examples import (
    build_preference_examples,
    build_prompt_examples,
    build_sft_examples,
)

CONTENT = [{"type": "image", "image": "a.png"}, {"type": "text", "text": "Why?"}]
PROMPT = [{"role": "user", "content": CONTENT}]


def make_user_message(content):
    return {"role": "user", "content": content}


def make_assistant_message(content):
    return {"role": "assistant", "content": content}


def build_examples(builder, **columns):
    return builder(Row(columns, "f.jsonl, line 3"), lambda row: row["question"])


PARTS = [{"type": "image", "text": None}, {"type": "text", "text": "Why?"}]


@pytest.mark.parametrize(
    "columns",
    [
        {"image": "a.png", "question": "Why?", "answer": "So."},
        {"image": "a.png", "question": "Why?", "answer": "7", "explanation": "So."},
        {"image": "a.png", "prompt": "Why?", "completion": "So."},
        {
            "images": ["a.png"],
            "prompt": [make_user_message("Why?")],
            "completion": [make_assistant_message("So.")],
        },
        {
            "images": ["a.png"],
            "messages": [
                make_user_message(PARTS),
                make_assistant_message([{"type": "text", "text": "So."}]),
            ],
        },
    ],
)
def test_sft_formats_give_same_example(columns):
    (example,) = build_examples(build_sft_examples, **columns)
    assert (example.messages, example.responses, example.weight) == (PROMPT, ("So.",), 1)
    (rl_example,) = build_examples(build_prompt_examples, **columns)
    assert (rl_example.messages, rl_example.question, rl_example.responses) == (PROMPT, "Why?", ())
    assert rl_example.row["answer"] == columns.get("answer", "So.")


@pytest.mark.parametrize(
    "columns",
    [
        {"question": "Why?", "chosen": "So.", "rejected": "No."},
        {
            "prompt": [make_user_message(PARTS)],
            "chosen": [make_assistant_message("So.")],
            "rejected": [make_assistant_message("No.")],
        },
        {
            "chosen": [make_user_message("Why?"), make_assistant_message("So.")],
            "rejected": [make_user_message("Why?"), make_assistant_message("No.")],
        },
    ],
)
def test_preference_formats_give_same_example(columns):
    (example,) = build_examples(build_preference_examples, image="a.png", **columns)
    assert (example.messages, example.responses) == (PROMPT, ("So.", "No."))


def test_conversation_gives_one_example_per_response():
    conversation = [
        make_user_message("Why?"),
        make_assistant_message("So."),
        make_user_message("And?"),
        make_assistant_message("Thus."),
    ]
    first, second = build_examples(build_sft_examples, image="a.png", messages=conversation)
    assert (len(first.messages), first.responses) == (1, ("So.",))
    assert (len(second.messages), second.responses, second.images) == (3, ("Thus.",), ("a.png",))


@pytest.mark.parametrize(
    ("builder", "changes", "cause"),
    [
        (build_sft_examples, {"answer": " "}, "`answer` is empty"),
        (build_sft_examples, {"image": None}, "`image` is empty"),
        (build_sft_examples, {"weight": "1,5"}, "such as 1.5, got '1,5'"),
        (build_sft_examples, {"weight": -1}, "`weight` must be a non-negative number"),
        (build_sft_examples, {"weight": "inf"}, "`weight` must be a non-negative number"),
        (build_sft_examples, {"answer": "a" * 100_001}, "over 100,000 characters"),
        (build_sft_examples, {"messages": [make_user_message("Why?")]}, "no assistant message"),
        (build_sft_examples, {"messages": [make_assistant_message("So.")]}, "images"),
        (build_sft_examples, {"messages": "Why?"}, "must be a list of messages"),
        (build_sft_examples, {"messages": [{"from": "human"}]}, "needs a `role` and a `content`"),
        (
            build_sft_examples,
            {"messages": [make_user_message(PARTS * 2), make_assistant_message("So.")]},
            "have 2 image parts",
        ),
        (
            build_prompt_examples,
            {"prompt": [make_user_message([{"type": "video"}])]},
            "neither text nor",
        ),
        (build_preference_examples, {}, "there is no `chosen` column"),
        (build_preference_examples, {"chosen": "So.", "rejected": "So. "}, "the same text"),
    ],
)
def test_invalid_row_error_names_row_and_cause(builder, changes, cause):
    with pytest.raises(UserError, match=f"f.jsonl, line 3: .*{cause}"):
        build_examples(
            builder, **{"image": "a.png", "question": "Why?", "answer": "So.", **changes}
        )

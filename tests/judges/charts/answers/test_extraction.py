import pytest
from hypothesis import given
from hypothesis import strategies as st

from judges.charts.answers.extraction import extract_answer

VALUE_QUESTION = "What is the value for Peru in 2019?"
LABEL_QUESTION = "Which country has the highest sales?"
YES_NO_QUESTION = "Is Peru above Chile?"
YEAR_QUESTION = "In which year did sales peak?"
COUNT_QUESTION = "How many bars are above 30?"
GAP_QUESTION = "What is the difference between Peru and Chile?"
LABELS = ["Peru", "Chile", "South Africa", "Africa", "2018", "2019"]


@pytest.mark.parametrize(
    ("question", "response", "expected"),
    [
        (VALUE_QUESTION, "45", "45"),
        (VALUE_QUESTION, " 45.\n", "45"),
        (VALUE_QUESTION, "-3.5%", "-3.5%"),
        (VALUE_QUESTION, "Chile has 12.\nAnswer: 45", "45"),
        (VALUE_QUESTION, "Answer: 45. Explanation: Chile has 12, which is 33 less.", "45"),
        (VALUE_QUESTION, "Answer: 45 Explanation: Chile has 12.", "45"),
        (VALUE_QUESTION, "Chile has 12.\n\n**Final Answer:** $1,200 million", "$1,200 million"),
        (VALUE_QUESTION, "Chile has 12.\n\n**Answer**: **45%**", "45%"),
        (VALUE_QUESTION, "Chile has 12.\n\n### Answer\n45", "45"),
        (VALUE_QUESTION, "Chile has 12. The answer is approximately 45.", "45"),
        (VALUE_QUESTION, "Answer: 12. No, wait, that is Chile.\nAnswer: 45", "45"),
        (VALUE_QUESTION, "Final answer: 45\nMy first answer is now withdrawn.", "45"),
        (VALUE_QUESTION, "Answer: 45 (Chile has 12)", "45"),
        (VALUE_QUESTION, "Answer: 57 - 12 = 45", "45"),
        (VALUE_QUESTION, "Answer: Peru: 45", "45"),
        (VALUE_QUESTION, "Answer: The value for Peru in 2019 is 45 million.", "45 million"),
        (
            VALUE_QUESTION,
            "Answer: Let me see. Peru has 45 and Chile 12. So it is $\\boxed{45}$.",
            "45",
        ),
        (VALUE_QUESTION, "57 less 12:\n\\[ \\boxed{1{,}245\\text{ kg}} \\]", "1,245 kg"),
        (VALUE_QUESTION, "The final answer is $\\boxed{45\\%}$", "45%"),
        (VALUE_QUESTION, "\\boxed{\\frac{3}{4}}", "3/4"),
        (VALUE_QUESTION, "<think>Answer: 12</think>45", "45"),
        (VALUE_QUESTION, "It may be 12.\n<answer>\n45\n</answer>", "45"),
        (VALUE_QUESTION, '{"reasoning": "Chile has 12", "answer": "45"}', "45"),
        (VALUE_QUESTION, '{"answer": "45", "reasoning": "Chile has 12"}', "45"),
        (
            VALUE_QUESTION,
            "Chile has 12. In **2019**, **Peru** stands at **45**, far above 12.",
            "45",
        ),
        (VALUE_QUESTION, "Peru stands at **45**. That is more than Chile's 12.", "45"),
        (
            VALUE_QUESTION,
            "Chile has 12. So the value for Peru in 2019 is 45. Hope this helps!",
            "45",
        ),
        (VALUE_QUESTION, "45. Chile has only 12.", "45"),
        (VALUE_QUESTION, "45\n\nChile has only 12.", "45"),
        (VALUE_QUESTION, "Chile has 12 and Peru more.\n45", "45"),
        (VALUE_QUESTION, "1. Find Peru.\n2. Its bar reaches 45.", "45"),
        (VALUE_QUESTION, "The value for Peru in 2019 is 45. It was 40 a year before.", "45"),
        (VALUE_QUESTION, "Peru has a value of 75, which is a 25% increase from 60.", "75"),
        (VALUE_QUESTION, "The value is 45, not 12.", "45"),
        (VALUE_QUESTION, "To answer: read the bar. It reaches 45.", "45"),
        (VALUE_QUESTION, "Peru had 45. Interestingly, Peru had a value of 12 in 2018.", "45"),
        (VALUE_QUESTION, "In 2019 Peru had 45. That is 5 more than in 2018.", "45"),
        (VALUE_QUESTION, "The value is 45. The others:\n- Chile: 12\n- Africa: 7", "45"),
        (VALUE_QUESTION, "**Step 1**: Chile has 12. Peru is next to it, at 45.", "45"),
        (VALUE_QUESTION, "Perú tiene 45 y Chile 12.\n\nRespuesta: 45", "45"),
        (VALUE_QUESTION, "秘鲁为 45，智利为 12。\n\n**答案：45%**", "45%"),  # noqa: RUF001
        (GAP_QUESTION, "The difference is 45 - 12 = 33. Peru has 45, and Chile has 12.", "33"),
        (GAP_QUESTION, "The difference is 33. Peru has 45, while Chile has 12.", "33"),
        (GAP_QUESTION, "The difference is 45 - 12 = 33. Chile's total is 5 + 7 = 12.", "33"),
        (GAP_QUESTION, "Peru has 45 and Chile has 12. The difference is 33.", "33"),
        (GAP_QUESTION, "Chile's total is 5 + 7 = 12. The difference is 45 - 12 = 33.", "33"),
        (
            COUNT_QUESTION,
            "It is above 30 for **2 bars**: Peru and Chile. Africa lost 11 in all.",
            "2",
        ),
        (COUNT_QUESTION, "There are three bars above 30: Peru, Chile and Africa.", "three"),
        (LABEL_QUESTION, "Peru", "Peru"),
        (LABEL_QUESTION, "Answer: the U.S.", "the U.S"),
        (LABEL_QUESTION, "Answer: Peru, with 45%.", "Peru"),
        (LABEL_QUESTION, "Chile has 12. Therefore, Peru has the highest sales.", "Peru"),
        (
            LABEL_QUESTION,
            "The country with the highest sales is South Africa, at 45.",
            "South Africa",
        ),
        (LABEL_QUESTION, 'The category "Not sure" has the highest sales.', "Not sure"),
        (LABEL_QUESTION, "Peru has the highest sales, followed by Chile.", "Peru"),
        (LABEL_QUESTION, "Answer:\n- Peru\n- Chile", "Peru, Chile"),
        (LABEL_QUESTION, "Answer: (B) Peru", "B"),
        (LABEL_QUESTION, "Chile has 12, so the correct option is C.", "C"),
        ("Which is higher, Peru or Chile?", "Peru is higher than Chile.", "Peru"),
        (YEAR_QUESTION, "Sales peaked in 2019 at 45.", "2019"),
        (YEAR_QUESTION, "Answer: In 2019.", "2019"),
        (YES_NO_QUESTION, "Yes, Peru has 45. Chile has 12.", "Yes"),
        (YES_NO_QUESTION, "No. Peru has 12, which is **below** Chile.", "No"),
        (YES_NO_QUESTION, "Peru has 45 and Chile 12. So, yes, it is.", "yes"),
        (YES_NO_QUESTION, "Peru has 45 and Chile 12.\nAnswer: **No**, it is not.", "No"),
    ],
)
def test_extract_answer_returns_short_answer(question, response, expected):
    assert extract_answer(response, question, LABELS).value == expected


@pytest.mark.parametrize("response", ["", " \n", "**", "<think>The answer is 45"])
def test_extract_answer_returns_none_for_empty_response(response):
    assert extract_answer(response, VALUE_QUESTION) is None


FRAGMENTS = st.sampled_from(
    [
        *["Answer:", "final answer is", "**", "\\boxed{", "}", "<answer>", "\n", "- ", '"', "="],
        *["45", "2019", "1,200.5%", "Peru", " is ", " or ", ", which ", "(", ")", ".", " ", "$"],
    ]
)


@given(
    st.lists(FRAGMENTS | st.text(max_size=3)).map("".join),
    st.sampled_from(
        [VALUE_QUESTION, LABEL_QUESTION, YES_NO_QUESTION, YEAR_QUESTION, COUNT_QUESTION, ""]
    ),
)
def test_extract_answer_is_no_longer_than_response(response, question):
    answer = extract_answer(response, question, LABELS)
    assert answer is None or len(answer.statement) <= len(response) + response.count("\n")

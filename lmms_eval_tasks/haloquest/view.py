"""The presentation of HaloQuest runs."""

from dataclasses import replace

from lmms_eval_tasks.haloquest.benchmark import HALOQUEST
from lmms_eval_tasks.haloquest.dataset import QUESTION_TYPES
from lmms_eval_tasks.mmmc.derived import build_view

VIEW = replace(
    build_view(
        HALOQUEST,
        "HaloQuest accuracy",
        "responses that agree with a reference",
        "hallucination_type",
        {
            "Image type": {"generated": "Generated images", "real": "Real images"},
            "Question type": {name: name.replace("_", " ").capitalize() for name in QUESTION_TYPES},
        },
    ),
    input_fields={"question": "Question", "groundtruth_responses": "Reference"},
    verbatim_columns=("question", "answer", "groundtruth_responses", "response"),
)

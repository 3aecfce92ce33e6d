"""Check that a run followed its task's protocol: all rows, and the built-in prompts."""

from faithful_core.errors import UserError
from judges.settings import LOCAL
from lmms_eval_tasks.registry import find_task, load_prompt_hashes
from lmms_eval_tasks.runs import RunRecord


def check_protocol(record: RunRecord) -> None:
    """Raise `UserError` unless the run is scored, complete, and made with released prompts."""
    if record.status != "scored" or not record.judge:
        raise UserError("The run has no score.")
    if record.limit is not None or record.offset or record.samples != record.dataset.rows:
        raise UserError(
            f"The run covers {record.samples:,} of its dataset's {record.dataset.rows:,} rows. "
            "A run with --limit or --offset, or with missing rows, is not ranked."
        )
    _check_task_prompt(record)
    _check_judge_prompts(record)


def _check_task_prompt(record: RunRecord) -> None:
    if record.generation is None:
        return
    released_hashes = load_prompt_hashes()["tasks"].get(record.task, ())
    if record.generation.prompt_hash not in (find_task(record.task).prompt_hash, *released_hashes):
        raise UserError(f"Changed prompt: the model was not given the prompt of {record.task}.")
    if record.generation.system_instruction:
        raise UserError("Changed prompt: the model was given a system instruction.")


def _check_judge_prompts(record: RunRecord) -> None:
    hash_by_prompt = record.judge_settings.get("prompts", {})
    if not hash_by_prompt and record.judge != LOCAL:
        raise UserError(f"The run does not record the prompts of its judge, {record.judge}.")
    vision_judge = record.judge_settings.get("vision_judge")
    if vision_judge and vision_judge["model"] != LOCAL:
        hash_by_prompt = {**hash_by_prompt, "chart_evidence": vision_judge["prompt"]}
    for name, prompt_hash in hash_by_prompt.items():
        if prompt_hash not in load_prompt_hashes()["judges"].get(name, ()):
            raise UserError(f"Changed prompt: the judge's {name} prompt is not the built-in one.")

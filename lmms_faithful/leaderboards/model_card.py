"""A run's metrics as the `model-index` block of a Hugging Face model card."""

import yaml

from lmms_eval_tasks.registry import find_benchmark
from lmms_eval_tasks.runs import RunRecord

MODEL_CARD_FILE = "model_card.yaml"


def format_model_card(record: RunRecord) -> str:
    """Return the `model-index` block as YAML."""
    label = record.dataset_label
    dataset = {"type": label, "name": label}
    if not record.dataset.is_custom:
        dataset |= {"type": record.dataset.name, "split": "test"}
    if record.dataset.revision:
        dataset["revision"] = record.dataset.revision
    protocol = {"judge": record.judge_name}
    judge_label = f"judge: {record.judge_name}"
    if protocol_note := find_benchmark(record.benchmark).protocol_note:
        protocol["protocol"] = protocol_note
        judge_label += ", not the paper's"
    metrics = [
        {
            "type": name,
            "name": f"{name} ({judge_label})",
            "value": estimate.value,
            "args": protocol | estimate.model_dump(exclude={"value"}),
        }
        for name, estimate in record.metrics.items()
    ]
    result = {"task": {"type": "image-text-to-text"}, "dataset": dataset, "metrics": metrics}
    index = {"model-index": [{"name": record.model, "results": [result]}]}
    return yaml.safe_dump(index, sort_keys=False, allow_unicode=True)


def parse_model_card_scores(text: str) -> list[tuple[str, float]]:
    """Return the (metric, value) pairs of a `model-index` block.

    Raises:
        ValueError: The YAML has an alias. Expanding aliases can exhaust memory.
    """
    if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)):
        raise ValueError("YAML aliases are not allowed")
    [model] = yaml.safe_load(text)["model-index"]
    [result] = model["results"]
    return [(metric["type"], metric["value"]) for metric in result["metrics"]]

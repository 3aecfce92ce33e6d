"""Small in-process evaluations, on rows whose questions contain the scripted response."""

from argparse import Namespace

from lmms_eval import evaluator
from lmms_eval.tasks import TaskManager
from PIL import Image

from faithful_core.files import write_jsonl

SCRIPTED_TEXTS = [
    "There is no dog.",
    "Two.",
    "<think>There is no dog.</think>Brown.\n\nVery.",
    "Three.",
]
_STOCK_TASK_YAML = """
task: stock
dataset_path: json
dataset_kwargs: {data_files: {test: ROWS}}
test_split: test
doc_to_visual: !function visuals.create_visuals
doc_to_text: question
doc_to_target: answer
output_type: generate_until
generation_kwargs: {max_new_tokens: 6, do_sample: false}
metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]
"""


def use_scripted_rows(directory, monkeypatch, texts=SCRIPTED_TEXTS):
    """Change to `directory`, and write rows for `mmmc`. Return a function that replaces them."""
    monkeypatch.chdir(directory)
    monkeypatch.setenv("FAITHFUL_MMMC_DATA", "rows.jsonl")
    Image.new("RGBA", (4, 4)).save("a.png")

    def write_rows(texts):
        columns = {"image": "a.png", "answer": "Two."}
        conflict_types = ["object", None]
        rows = [
            {
                "image_id": index // 2,
                "question": f"Say: {text}",
                "conflict_type": conflict_types[index % 2],
            }
            for index, text in enumerate(texts)
        ]
        write_jsonl(directory / "rows.jsonl", [row | columns for row in rows])

    write_rows(texts)
    return write_rows


def create_stock_task(parent):
    """Write a task named `stock` in lmms-eval's standard format, and return its directory."""
    directory = parent / "stock"
    write_jsonl(directory / "rows.jsonl", [{"question": "Say: Yes", "answer": "Yes"}])
    (directory / "stock.yaml").write_text(
        _STOCK_TASK_YAML.replace("ROWS", str(directory / "rows.jsonl"))
    )
    visuals = "from PIL import Image\ndef create_visuals(doc): return [Image.new('RGB', (4, 4))]"
    (directory / "visuals.py").write_text(visuals)
    return directory


def evaluate(model, tasks="mmmc", include=None, **kwargs):
    manager = TaskManager(include_path=include and str(include), include_defaults=False)
    return evaluator.simple_evaluate(
        model=model, tasks=tasks.split(","), task_manager=manager, bootstrap_iters=0, **kwargs
    )


def evaluate_as_command(*args, **kwargs):
    """Make the call that `lmms-eval` makes, without indexing the stock tasks."""

    def cli_evaluate():  # the command is recognized by this name on the call stack
        return evaluate(*args, cli_args=Namespace(process_with_media=False), **kwargs)

    return cli_evaluate()


def get_scripted_text(call):
    """Return the text after "Say: " in a chat request that the mock server received."""
    parts = call.body["messages"][-1]["content"]
    return "".join(part.get("text", "") for part in parts).partition("Say: ")[2]

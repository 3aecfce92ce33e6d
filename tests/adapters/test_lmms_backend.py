"""hf_vlm under lmms-eval, on tasks written as its stock image tasks are."""

import json
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from lmms_eval.evaluator import simple_evaluate
from lmms_eval.models import get_model
from lmms_eval.tasks import TaskManager

from adapters.errors import ModelError
from adapters.lmms_backend import HfVlm
from adapters.loading import load
from adapters.prompts import ask
from tests.adapters.reference import encode_reference_inputs, generate_reference
from tests.support.tiny_models import create_image, get_tiny_model_path

ROWS = [
    {"question": "what color is the dog?", "images": [1]},
    {"question": "is there a cat on the table?", "images": [1]},
    {"question": "what is two and two?", "images": []},
    {"question": "what is red?", "images": [2, 3]},
    {"question": "yes?", "images": [3]},
]
TASK = """
task: describe
dataset_path: json
dataset_kwargs: {data_files: {test: ROWS}}
test_split: test
doc_to_visual: !function visuals.of
doc_to_text: question
output_type: generate_until
doc_to_target: question
generation_kwargs: {max_new_tokens: 6, temperature: 0, top_p: 1.0, num_beams: 1, do_sample: false}
metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]
"""
VISUALS = """
from pathlib import Path

from PIL import Image

def of(doc):
    return [Image.open(Path(__file__).with_name(f"{seed}.png")) for seed in doc["images"]]
"""


@pytest.fixture
def tasks(tmp_path):
    directory = tmp_path / "tasks"
    directory.mkdir()
    rows = directory / "rows.jsonl"
    rows.write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    (directory / "visuals.py").write_text(VISUALS)
    (directory / "describe.yaml").write_text(TASK.replace("ROWS", str(rows)))
    for seed in (1, 2, 3):
        create_image(seed).save(directory / f"{seed}.png")
    return directory


@pytest.fixture(scope="module")
def vlm():
    return load(get_tiny_model_path("qwen2_vl"), device="cpu")


def create_conversation(row):
    [message] = ask(None, row["question"])
    images = [{"type": "image", "image": create_image(seed)} for seed in row["images"]]
    return [{"role": "user", "content": images + message["content"]}]


def generate_expected_texts(vlm):
    return [
        vlm.prompter.decode(generate_reference(vlm, create_conversation(row), 6)) for row in ROWS
    ]


def evaluate_task(tasks, model_args="", **options):
    results = simple_evaluate(
        "hf_vlm",
        f"pretrained={get_tiny_model_path('qwen2_vl')},device=cpu{model_args}",
        tasks=["describe"],
        task_manager=TaskManager(include_path=str(tasks), include_defaults=False),
        bootstrap_iters=0,
        **options,
    )
    return sorted(results["samples"]["describe"], key=lambda sample: sample["doc_id"])


def get_texts(samples):
    actual = [sample["filtered_resps"] for sample in samples]
    return [one if isinstance(one, str) else one[0] for one in actual]


def test_backend_matches_transformers_with_zero_one_and_two_images(tasks, vlm):
    samples = evaluate_task(tasks)
    assert get_texts(samples) == generate_expected_texts(vlm)
    lengths = [
        encode_reference_inputs(vlm, create_conversation(row))["input_ids"].shape[1] for row in ROWS
    ]
    assert [sample["token_counts"][0]["input_tokens"] for sample in samples] == lengths


def test_until_truncates_text_at_stop_string(tasks, vlm):
    complete = generate_expected_texts(vlm)
    stop = next(letter for letter in complete[0][1:] if letter.isascii() and letter.isalpha())
    actual = get_texts(evaluate_task(tasks, gen_kwargs=f"until={stop}"))
    assert actual == [text.partition(stop)[0].rstrip() for text in complete]


def test_response_cache_hit_loads_no_image(tasks, vlm, tmp_path):
    evaluate_task(tasks, use_cache=str(tmp_path / "responses"))
    for image in tasks.glob("*.png"):
        image.unlink()
    assert get_texts(
        evaluate_task(tasks, use_cache=str(tmp_path / "responses"))
    ) == generate_expected_texts(vlm)


def test_inference_options_are_in_response_cache_key(tasks, tmp_path):
    variants = ["", ",vcd=True", ",vcd=True,vcd_alpha=9", ",self_check=True,self_check_threshold=1"]
    cache = str(tmp_path / "responses")
    texts = {tuple(get_texts(evaluate_task(tasks, one, use_cache=cache))) for one in variants}
    assert len(texts) == len(variants)


def test_unreadable_image_error_names_document(tasks):
    (tasks / "2.png").write_bytes(b"no image")
    with pytest.raises(ModelError, match="describe, document 3: cannot identify image"):
        evaluate_task(tasks)


def test_backend_accepts_non_chat_request_layout(vlm):
    backend = HfVlm(str(get_tiny_model_path("qwen2_vl")), device="cpu")
    backend.task_dict = {"own": {"test": ROWS}}
    layout = (
        ROWS[0]["question"],
        {"max_new_tokens": 6},
        lambda _: [create_image(1)],
        0,
        "own",
        "test",
    )
    [result] = backend.generate_until([SimpleNamespace(args=layout)])
    assert result.text == generate_expected_texts(vlm)[0]


def test_backend_reports_finish_reason(vlm):
    backend = HfVlm(str(get_tiny_model_path("qwen2_vl")), device="cpu")
    backend.task_dict = {"own": {"test": ROWS}}
    layout = (ROWS[0]["question"], {"max_new_tokens": 6}, lambda _: [create_image(1)], 0)
    requests = [SimpleNamespace(args=(*layout, "own", "test"))]
    assert backend.generate_until(requests)[0].finish_reason == "length"
    backend.vlm.prompter.stop_ids |= {generate_reference(vlm, create_conversation(ROWS[0]), 6)[-1]}
    assert backend.generate_until(requests)[0].finish_reason == "stop"


@pytest.mark.parametrize(
    ("arguments", "flag", "rows"),
    [("", 1, 5), ("", "auto", 5), ("", "1", 1), ("", 2, 2), (",batch_size=3", 1, 3)],
)
def test_batch_size_is_automatic_unless_given(tasks, arguments, flag, rows):
    backend = get_model("hf_vlm").create_from_arg_string(
        f"pretrained={get_tiny_model_path('llava')}{arguments}",
        {"batch_size": flag, "device": None},
    )
    recorded = []
    backend.vlm.base_model.lm_head.register_forward_hook(
        lambda _, __, out: recorded.append(out.shape[:2].numel())
    )
    manager = TaskManager(include_path=str(tasks), include_defaults=False)
    simple_evaluate(backend, tasks=["describe"], task_manager=manager, bootstrap_iters=0)
    assert max(recorded) == rows


def test_model_args_set_processor_options():
    arguments = (
        f'pretrained={get_tiny_model_path("smolvlm")},size={{"longest_edge": 32}},do_pad=False'
    )
    images = HfVlm.create_from_arg_string(arguments).vlm.processor.image_processor
    assert (images.size["longest_edge"], images.do_pad) == (32, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "No model is named"),
        ("pretrained=/no/such", "/no/such"),
        ("batch_size=0", "got 0"),
        ("vcd_alpha=2", "vcd_alpha has no effect without vcd=True"),
        ("vcd=True,vcd_noise_step=1000", "vcd_noise_step=1000: Input should be less than 1000"),
        ("vcd=True,vcd_step=5", "no option vcd_step. Choose from: vcd, vcd_alpha"),
        ("self_check=True,self_check_prompt=True?", "must contain {question}"),
    ],
)
def test_invalid_argument_raises_in_python_and_exits_command(arguments, message):
    def cli_evaluate():
        HfVlm.create_from_arg_string(arguments)

    with pytest.raises(ModelError, match=message):
        HfVlm.create_from_arg_string(arguments)
    with pytest.raises(SystemExit, match=message):
        cli_evaluate()


def test_two_ranks_split_odd_row_count(tasks, vlm, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    launch = ["accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    launch += ["--main_process_ip", "127.0.0.1", "--main_process_port", port, "-m", "lmms_eval"]
    run = ["--model", "hf_vlm", "--model_args", f"pretrained={get_tiny_model_path('qwen2_vl')}"]
    run += ["--tasks", "describe", "--include_path", tasks]
    run += ["--log_samples", "--output_path", tmp_path / "out"]
    on_cpu = {"GLOO_SOCKET_IFNAME": "lo", "ACCELERATE_USE_CPU": "true", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-m", *launch, *run],
        env=os.environ | on_cpu,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert "3/3" in done.stderr  # the rows of rank 0
    [log] = (tmp_path / "out").rglob("*samples_describe.jsonl")
    samples = sorted(map(json.loads, log.read_bytes().splitlines()), key=lambda s: s["doc_id"])
    assert get_texts(samples) == generate_expected_texts(vlm)


def test_registration_does_not_import_torch():
    code = "import sys, adapters.registration; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

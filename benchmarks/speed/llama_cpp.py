"""Time hf_vlm's generation beside llama.cpp's server on SmolVLM-256M, in float32 on the CPU.

    python -m benchmarks.speed.llama_cpp DIRECTORY

DIRECTORY is a checkout of llama.cpp in which `build/bin/llama-server` has been built. Its converter
writes the model, with one tile per image as on our side. Some of llama.cpp's responses differ from
ours, so each is stopped at the length of ours.
"""

import argparse
import base64
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import batched, chain
from pathlib import Path

import openai
import torch
from huggingface_hub import snapshot_download

from benchmarks.figures import print_measurement
from benchmarks.speed.generation import generate_with_adapters, load_frozen_model, time_call
from benchmarks.speed.model_workloads import SMOLVLM, Question, Timing, create_question_pairs
from tests.support.mock_llm_server import find_free_port

SLOT_COUNT = 8
RUN_COUNT = 3


def convert_model(checkout: Path, directory: Path) -> list[str]:
    """Write the GGUF files into `directory`, and return the server's flags that name them."""
    source = snapshot_download(SMOLVLM, allow_patterns=["*.json", "*.safetensors", "*.txt"])
    copy = Path(shutil.copytree(source, directory / "model", ignore=shutil.ignore_patterns("onnx")))
    config_path = copy / "preprocessor_config.json"
    untiled = json.loads(config_path.read_text()) | {"size": {"longest_edge": 0}}
    config_path.write_text(json.dumps(untiled))
    converter = [sys.executable, checkout / "convert_hf_to_gguf.py", copy, "--outtype=f32"]
    model, projector = directory / "model.gguf", directory / "mmproj.gguf"
    for options in ([f"--outfile={model}"], [f"--outfile={projector}", "--mmproj"]):
        subprocess.run([*converter, *options], check=True, capture_output=True)
    return ["--model", str(model), "--mmproj", str(projector)]


@contextmanager
def start_server(checkout: Path, model_flags: Sequence[str]) -> Iterator[openai.OpenAI]:
    """Start llama-server on a loopback port with torch's thread count, and yield its client."""
    port = find_free_port()
    flags = {"--port": port, "--threads": torch.get_num_threads(), "--parallel": SLOT_COUNT}
    flags["--ctx-size"] = 512 * SLOT_COUNT
    command = [checkout / "build/bin/llama-server", *model_flags, *chain(*flags.items())]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as server:
        try:
            time.sleep(1)  # the client then retries while the model loads
            yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}", api_key="none", max_retries=8)
        finally:
            server.terminate()


def generate_with_server(
    client: openai.OpenAI, questions: Sequence[Question], lengths: Sequence[int]
) -> list[str]:
    """Ask each pair's questions in turn in one slot, so that the second reuses the image's keys."""

    def ask_question(slot: int, question: Question, length: int) -> str:
        url = f"data:image/jpeg;base64,{base64.b64encode(question.jpeg).decode()}"
        image, text = {"type": "image_url", "image_url": {"url": url}}, question.text
        reply = client.chat.completions.create(
            model="",
            messages=[{"role": "user", "content": [image, {"type": "text", "text": text}]}],
            max_tokens=length,
            temperature=0,
            extra_body={"id_slot": slot},
        )
        return reply.choices[0].message.content or ""

    def ask_pair(index: int, pair: Sequence[tuple[Question, int]]) -> list[str]:
        return [ask_question(index % SLOT_COUNT, *item) for item in pair]

    pairs = list(batched(zip(questions, lengths, strict=True), 2))
    with ThreadPoolExecutor(SLOT_COUNT) as pool:
        return list(chain.from_iterable(pool.map(ask_pair, range(len(pairs)), pairs)))


def main() -> None:
    """Run the comparison on new images in each run, and print its figures."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkout", type=Path, help="A built checkout of llama.cpp.")
    parser.add_argument("--pairs", type=int, default=SLOT_COUNT, help="Question pairs per run.")
    args = parser.parse_args()
    vlm = load_frozen_model(SMOLVLM, "cpu")
    our_seconds, server_seconds, matches = [], [], []
    with (
        tempfile.TemporaryDirectory() as directory,
        start_server(args.checkout, convert_model(args.checkout, Path(directory))) as client,
    ):
        for seed, pair_count in enumerate([1] + [args.pairs] * RUN_COUNT):  # after a warm-up
            questions = create_question_pairs(pair_count, seed)
            seconds, responses = time_call(
                partial(generate_with_adapters, vlm, "natural", questions)
            )
            our_seconds.append(seconds)
            lengths = list(map(len, responses))
            seconds, texts = time_call(partial(generate_with_server, client, questions, lengths))
            server_seconds.append(seconds)
            expected = vlm.processor.batch_decode(responses, skip_special_tokens=True)
            matches += [a.strip() == b.strip() for a, b in zip(texts, expected, strict=True)]
    ours, server = Timing.from_runs(our_seconds[1:]), Timing.from_runs(server_seconds[1:])
    print_measurement("ours", str(ours))
    print_measurement("llama.cpp", str(server))
    print_measurement("speedup", f"{server.median / ours.median:.2f}x")
    print_measurement("identical responses", f"{sum(matches)} of {len(matches)}")


if __name__ == "__main__":
    main()

"""Time hf_vlm's generation beside a batched transformers `generate` loop, on question pairs.

    python -m benchmarks.speed.generation                  # SmolVLM-256M, real weights
    python -m benchmarks.speed.generation --model qwen2-vl-2b --pairs 512 --batch-sizes 256 512

The loop gets its best settings: prompts sorted by length, left padding, images decoded and
preprocessed ahead by threads, no cuDNN attention, and the fastest of the batch sizes. Random
weights never end a response, so both sides stop each one at the same seeded length.
"""

import argparse
import random
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from itertools import batched
from pathlib import Path
from typing import Any

import torch

from adapters.batching import generate_in_batches
from adapters.generation import Decoding, generate
from adapters.inputs import Prompt
from adapters.loading import load
from adapters.model import VisionLanguageModel
from benchmarks.figures import print_measurement, require_agreement
from benchmarks.speed.model_workloads import (
    RANDOM_MODELS,
    SMOLVLM,
    Question,
    Timing,
    create_question_pairs,
    get_processor_options,
    load_peer_model,
    prepare_model,
    read_clock,
)

LENGTH_DISTRIBUTIONS: dict[str, tuple[Callable[[random.Random], float] | None, int]] = {
    "natural": (None, 128),
    "short": (lambda rng: rng.lognormvariate(3.0, 0.8), 128),
    "mixed": (lambda rng: 10 * 50 ** rng.random(), 500),
}
"""How response lengths are drawn, and the token limit. `natural` lets the model end responses,
`short` has a median of 20 tokens, and `mixed` is log-uniform from 10 to 500."""


@dataclass(frozen=True)
class GenerationResult:
    """Both sides' time for the same questions."""

    question_count: int
    mean_response_tokens: float
    ours: Timing
    ours_with_cuda_graphs: Timing | None
    loop: Timing
    loop_batch_size: int
    speedup: float
    identical_responses: int


@dataclass(frozen=True)
class PrefillResult:
    """The floating-point operations of linear layers per second, up to the first token."""

    with_vision_encoder_tflops: float
    language_model_tflops: float


def draw_response_length(distribution: str, prompt_ids: Sequence[int]) -> int:
    """Return the length at which a response is stopped, seeded by its prompt."""
    draw, limit = LENGTH_DISTRIBUTIONS[distribution]
    rng = random.Random(hash((len(prompt_ids), *prompt_ids[-40:])))
    return min(limit, max(1, round(draw(rng)))) if draw else limit


def generate_with_adapters(
    vlm: VisionLanguageModel, distribution: str, questions: list[Question]
) -> list[list[int]]:
    """Generate as `hf_vlm` does by default, starting with an empty feature cache."""

    @cache
    def get_length(prompt: Prompt) -> int:
        return draw_response_length(distribution, prompt.ids)

    vlm.vision_encoder.clear_memory_cache()
    limit = LENGTH_DISTRIBUTIONS[distribution][1]
    decoding = Decoding(limit, stop=lambda prompt, ids: len(ids) >= get_length(prompt))
    loaders = [question.load_conversation for question in questions]
    responses = {one.index: one.ids for one in generate_in_batches(vlm, loaders, decoding)}
    return [responses[index] for index in range(len(questions))]


def generate_with_loop(
    vlm: VisionLanguageModel, distribution: str, batch_size: int, questions: list[Question]
) -> list[list[int]]:
    """Generate with transformers' `generate`, in length-sorted batches."""
    order = sorted(
        range(len(questions)), key=lambda n: (questions[n].pixel_count, len(questions[n].text))
    )
    batches = list(batched(order, batch_size))
    end_ids, responses = sorted(vlm.prompter.stop_ids), {}
    vlm.processor.tokenizer.padding_side = "left"

    def encode_batch(indices: Sequence[int]) -> Any:
        return vlm.processor.apply_chat_template(
            [questions[index].load_conversation() for index in indices],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs={"padding": True},
        )

    with ThreadPoolExecutor(1 if vlm.device.type == "cpu" else 4) as pool:
        for indices, inputs in zip(batches, pool.map(encode_batch, batches), strict=True):
            width = inputs["input_ids"].shape[1]
            lengths = [
                draw_response_length(distribution, ids[mask.bool()].tolist())
                for ids, mask in zip(inputs["input_ids"], inputs["attention_mask"], strict=True)
            ]
            ends_N = torch.tensor(lengths, device=vlm.device) + width
            output_NL = vlm.base_model.generate(
                **inputs.to(vlm.device).to(vlm.base_model.dtype),
                max_new_tokens=max(lengths),
                do_sample=False,
                eos_token_id=end_ids,
                pad_token_id=vlm.pad_id,
                suppress_tokens=vlm.placeholder_ids,
                stopping_criteria=[lambda ids, *_, ends_N=ends_N, **__: ends_N <= ids.shape[1]],
            )
            rows = zip(indices, output_NL[:, width:].tolist(), lengths, strict=True)
            for index, ids, length in rows:
                end = next((n + 1 for n, token in enumerate(ids) if token in end_ids), length)
                responses[index] = ids[: min(end, length)]
    return [responses[index] for index in range(len(questions))]


def time_call[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    """Return the seconds that `function` takes, and its result."""
    start = read_clock()
    result = function()
    return read_clock() - start, result


def load_frozen_model(model_path: str, device: str) -> VisionLanguageModel:
    """Load the model as `hf_vlm` does."""
    vlm = load(model_path, device=device, processor_options=get_processor_options(model_path))
    vlm.model.requires_grad_(False)
    return vlm


def benchmark_generation(
    model_path: str,
    device: str,
    *,
    pair_count: int,
    batch_sizes: Sequence[int],
    distribution: str,
    run_count: int = 3,
) -> GenerationResult:
    """Time both sides `run_count` times, after a warm-up on other questions."""
    torch.backends.cuda.enable_cudnn_sdp(False)
    questions = create_question_pairs(pair_count, seed=0)
    warm_up_questions = create_question_pairs(max(1, pair_count // 32), seed=1)

    vlm = load_frozen_model(model_path, device)
    run_ours = partial(generate_with_adapters, vlm, distribution)
    run_ours(warm_up_questions)
    our_runs = [time_call(partial(run_ours, questions)) for _ in range(run_count)]
    with_graphs = None
    if device != "cpu":
        vlm.cuda_graphs = True
        graph_runs = [time_call(partial(run_ours, questions)) for _ in range(run_count)]
        with_graphs = Timing.from_runs([seconds for seconds, _ in graph_runs])
    del vlm, run_ours
    torch.cuda.empty_cache()

    run_loop = partial(generate_with_loop, load_peer_model(model_path, device), distribution)
    run_loop(min(batch_sizes), warm_up_questions[:2])
    first_runs = {size: time_call(partial(run_loop, size, questions)) for size in batch_sizes}
    best_size = min(first_runs, key=lambda size: first_runs[size][0])
    loop_runs = [first_runs[best_size]]
    loop_runs += [time_call(partial(run_loop, best_size, questions)) for _ in range(run_count - 1)]

    responses, loop_responses = our_runs[0][1], loop_runs[0][1]
    if device == "cpu":  # in bfloat16, rounding depends on the batch and decides near ties
        require_agreement("the generate loop", loop_responses, responses)
    token_count, loop_token_count = (sum(map(len, side)) for side in (responses, loop_responses))
    require_agreement(
        "the loop's token count", [abs(loop_token_count / token_count - 1) < 0.02], [True]
    )
    ours, loop = (Timing.from_runs([run[0] for run in runs]) for runs in (our_runs, loop_runs))
    return GenerationResult(
        len(questions),
        token_count / len(questions),
        ours,
        with_graphs,
        loop,
        best_size,
        loop.median / ours.median,
        sum(first == second for first, second in zip(responses, loop_responses, strict=True)),
    )


def benchmark_prefill(model_path: str, device: str, pair_count: int) -> PrefillResult:
    """Measure the rate of prefill on preprocessed pairs, as the median of three runs."""
    vlm = load_frozen_model(model_path, device)
    questions = create_question_pairs(pair_count, seed=2)
    prompts = vlm.prompter.encode(question.load_conversation() for question in questions)
    operation_counts: list[int] = []

    def count_operations(layer: Any, _inputs: object, output: torch.Tensor) -> None:
        operation_counts.append(2 * layer.in_features * output.numel())

    def measure_tflops(prompts: list[Prompt]) -> float:
        def prefill() -> None:
            vlm.vision_encoder.clear_memory_cache()
            generate(vlm, prompts, Decoding(1))

        operation_counts.clear()
        layers = (one for one in vlm.model.modules() if isinstance(one, torch.nn.Linear))
        hooks = [layer.register_forward_hook(count_operations) for layer in layers]
        prefill()
        for hook in hooks:
            hook.remove()
        timing = Timing.from_runs([time_call(prefill)[0] for _ in range(3)])
        return sum(operation_counts) / timing.median / 1e12

    return PrefillResult(
        measure_tflops(prompts), measure_tflops(vlm.vision_encoder.attach_features(prompts))
    )


def main() -> None:
    """Run the comparison, and print its figures."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    model_help = f"A Hub id, a directory, or one of: {', '.join(RANDOM_MODELS)}."
    parser.add_argument("--model", default=SMOLVLM, help=model_help)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--pairs", type=int, default=24, help="The number of question pairs.")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[4, 16])
    parser.add_argument("--lengths", choices=list(LENGTH_DISTRIBUTIONS))
    args = parser.parse_args()
    if args.lengths in ("short", "mixed") and args.model not in RANDOM_MODELS:
        parser.error(f"--lengths {args.lengths} needs random weights, which never end a response")
    with tempfile.TemporaryDirectory() as directory:
        result = benchmark_generation(
            prepare_model(args.model, args.device, Path(directory)),
            args.device,
            pair_count=args.pairs,
            batch_sizes=args.batch_sizes,
            distribution=args.lengths or ("short" if args.model in RANDOM_MODELS else "natural"),
        )
    for name, value in vars(result).items():
        print_measurement(name, f"{value:.2f}" if isinstance(value, float) else str(value))


if __name__ == "__main__":
    main()

"""Every flag of every trainer is either honoured or rejected.

A flag that transformers or trl adds is rejected, and fails a test here until it is classified.
"""

import re
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import pytest
import transformers
from torch._dynamo.utils import counters

from faithful_core.errors import UserError
from faithful_core.hashing import hash_file
from tests.support.training_runs import TRAINER_CLASSES, read_logged_metric, run_trainer
from trainers.config import UNSUPPORTED_FLAGS
from trainers.records import read_metrics, read_training_record

BASE_FLAGS = {"max_steps": 2, "per_device_train_batch_size": 4}
RL = {"max_completion_length": 3, "num_generations": 2}
REUSED = {**RL, "num_iterations": 2, "learning_rate": 0.2}
VALIDATED = {"eval_fraction": 0.5, "eval_task_metrics": False, "eval_steps": 1}
TWO_REWARDS = {
    "reward_funcs": [
        f"tests.support.training_runs.reward_{name}" for name in ("even_first_token", "token_sum")
    ]
}

CASES = [
    ("sft", {}, {
        "clean_ratio": 0, "data_seed": 1, "dtype": "bfloat16", "gradient_accumulation_steps": 2,
        "lora_alpha": 8, "lora_dropout": 0.5, "lora_modules_to_save": "norm", "lora_r": 2,
        "lora_task_type": "CAUSAL_LM", "max_samples": 2, "per_device_train_batch_size": 2,
        "processor_options": {"do_normalize": False}, "rows_per_image": 1, "seed": 1,
        "task": "mmmc_pe", "train_sampling_strategy": "sequential", "use_dora": True,
        "use_rslora": True,
    }),
    ("sft", VALIDATED, {"eval_delay": 2, "eval_on_start": True, "max_eval_samples": 1}),
    ("dpo", {}, {"beta": 0.5, "reference_free": True}),
    ("reinforce_pp", RL | TWO_REWARDS, {
        "baseline": True, "beta": 1, "log_completions": False, "max_completion_length": 2,
        "min_advantage_std": 5, "num_generations": 1, "repetition_penalty": 3, "temperature": 0.3,
        "top_k": 2, "top_p": 0.3,
    }),
    ("reinforce_pp", {**RL, "use_kl_loss": True, "beta": 1}, {"kl_estimator": "k3"}),
    ("grpo", {**REUSED, **TWO_REWARDS, "beta": 0.1, "epsilon": 0.01}, {
        "epsilon": 0.5, "shuffle_dataset": False,
    }),
]  # fmt: skip
"""A trainer, its flags, and values of which each alone must change the run's output."""

TESTED_ELSEWHERE = """
    activation_checkpointing bf16 chat_template_kwargs clean_weight collapse_patience
    column dataset_name dataset_train_split delta do_eval early_stopping_patience
    early_stopping_threshold enable_thinking epsilon_high eval_dataset_name eval_dataset_split
    eval_fraction eval_max_new_tokens eval_steps eval_strategy eval_task_metrics greater_is_better
    include_reference_answer pair_reward
    importance_sampling_level load_best_model_at_end load_in_4bit lora_target_modules loss_type
    mask_truncated_completions max_length max_reasoning_tokens metric_for_best_model
    model_name_or_path multi_objective_aggregation neftune_noise_alpha num_iterations output_dir
    peft per_device_eval_batch_size resume_from_checkpoint reward_funcs reward_weights
    scale_rewards use_bias_correction_kl use_kl_loss use_peft
""".split()  # noqa: SIM905
TESTED_BELOW = """
    collapse_kl hub_model_id hub_private_repo hub_revision hub_token push_to_hub torch_compile
    torch_compile_backend
""".split()  # noqa: SIM905
READ_BY_TRANSFORMERS = """
    activation_checkpointing_kwargs adam_beta1 adam_beta2 adam_epsilon ddp_backend
    ddp_broadcast_buffers ddp_bucket_cap_mb ddp_find_unused_parameters ddp_static_graph ddp_timeout
    debug deepspeed disable_tqdm fp16 fsdp fsdp_config full_determinism gradient_checkpointing
    gradient_checkpointing_kwargs hub_always_push hub_strategy learning_rate log_level
    log_level_replica log_on_each_node logging_first_step logging_steps logging_strategy
    lr_scheduler_kwargs lr_scheduler_type max_grad_norm max_steps num_train_epochs optim optim_args
    optim_target_modules project report_to run_name save_only_model save_steps save_strategy
    save_total_limit skip_memory_metrics tf32 torch_compile_mode torch_empty_cache_steps
    trackio_bucket_id trackio_space_id trackio_static_space_id use_cpu warmup_steps weight_decay
""".split()  # noqa: SIM905
PASSED_TO_LOADERS = """
    attn_implementation dataloader_multiprocessing_context dataloader_num_workers
    dataloader_persistent_workers dataloader_prefetch_factor lora_target_parameters model_revision
    trust_remote_code
""".split()  # noqa: SIM905
REJECTED = """
    accelerator_config auto_find_batch_size average_tokens_across_devices batch_eval_metrics
    bf16_full_eval bnb_4bit_quant_storage bnb_4bit_quant_type dataloader_drop_last
    dataloader_in_order dataloader_pin_memory do_predict do_train enable_jit_checkpoint
    eval_accumulation_steps eval_do_concat_batches eval_use_gather_object fp16_full_eval
    ignore_data_skip include_for_metrics include_num_input_tokens_seen label_names
    label_smoothing_factor length_column_name liger_kernel_config load_in_8bit local_rank
    logging_nan_inf_filter parallelism_config prediction_loss_only remove_unused_columns
    restore_callback_states_from_checkpoint save_on_each_node use_bnb_nested_quant use_cache
    use_liger_kernel
""".split()  # noqa: SIM905


def get_flags(trainer_class):
    return {flag.name: flag for flag in fields(trainer_class.config_class) if flag.init}


def read_sources(paths):
    return "".join(path.read_text(encoding="utf-8") for path in paths)


def describe_output(directory):
    """Return the run's metrics, file names and adapter, without the record of its flags."""
    names = sorted(str(path.relative_to(directory)) for path in directory.rglob("*"))
    adapter = [hash_file(path) for path in sorted(directory.glob("adapter_*"))]
    return read_metrics(directory), names, adapter


def test_each_flag_is_classified():
    changes_output = {name for *_, changes in CASES for name in changes}
    honoured = [*changes_output, *TESTED_ELSEWHERE, *TESTED_BELOW]
    honoured += READ_BY_TRANSFORMERS + PASSED_TO_LOADERS
    flags = {name for one in TRAINER_CLASSES.values() for name in get_flags(one)}
    assert sorted(honoured + REJECTED) == sorted(flags)
    assert sorted(REJECTED) == sorted(flags & UNSUPPORTED_FLAGS)


@pytest.mark.parametrize("trainer_class", TRAINER_CLASSES.values())
def test_each_unsupported_flag_is_rejected(trainer_class):
    flags = get_flags(trainer_class)
    for name in REJECTED:
        default = flags[name].default
        value = not default if isinstance(default, bool) else "changed"
        with pytest.raises(UserError, match=rf"do not support --{name}\."):
            trainer_class.config_class(**{name: value})


@pytest.mark.parametrize(("trainer", "flags", "changes"), CASES)
def test_flag_changes_output(trainer, flags, changes, rows, tmp_path):
    def describe_run(name, **change):
        values = BASE_FLAGS | flags | change
        return describe_output(run_trainer(trainer, rows, tmp_path / name, **values))

    unchanged = describe_run("unchanged")
    assert describe_run("repeated") == unchanged
    ignored = [name for name in changes if describe_run(name, **{name: changes[name]}) == unchanged]
    assert not ignored


def test_transformers_still_reads_flags_that_are_left_to_it():
    root = Path(transformers.__file__).parent
    source = read_sources([*root.glob("trainer*.py"), root / "integrations/integration_utils.py"])
    names = set(re.findall(r"args\.(\w+)", source))
    arguments_source = read_sources([root / "training_args.py"])
    names |= set(re.findall(r"self\.(\w+)\b(?! = )", arguments_source))
    names |= set(re.findall(r'\("(\w+)", "\w+"\),', arguments_source))  # deprecated aliases
    assert not set(READ_BY_TRANSFORMERS) - names


def test_other_test_modules_name_their_flags():
    paths = set(Path(__file__).parent.rglob("*.py")) - {Path(__file__)}
    assert not set(TESTED_ELSEWHERE) - set(re.findall(r"\w+", read_sources(paths)))


def test_collapse_kl_is_threshold_of_collapse_detection(rows, tmp_path, monkeypatch):
    thresholds = []
    monkeypatch.setattr(
        "trainers.rl.trainer.detect_collapse", lambda *arguments: thresholds.append(arguments[-1])
    )
    run_trainer("reinforce_pp", rows, tmp_path, collapse_kl=0.25, **BASE_FLAGS)
    assert thresholds == [0.25, 0.25]


def test_torch_compile_compiles_model_and_keeps_gradients(rows, tmp_path):
    graph_count = counters["stats"]["unique_graphs"]
    expected = run_trainer("sft", rows, tmp_path / "plain", **BASE_FLAGS)
    compiled = run_trainer(
        "sft",
        rows,
        tmp_path / "compiled",
        torch_compile=True,
        torch_compile_backend="eager",
        **BASE_FLAGS,
    )
    assert counters["stats"]["unique_graphs"] > graph_count
    assert read_logged_metric(compiled, "grad_norm") == pytest.approx(
        read_logged_metric(expected, "grad_norm")
    )


class RecordingHubApi:
    """Stands in for transformers' Hub client. `failing_method` raises as if it were offline."""

    def __init__(self, failing_method=None):
        self.repositories, self.uploads, self._failing_method = [], [], failing_method

    def create_repo(self, repo_id, token, private, exist_ok):
        self._fail_if_selected("create_repo")
        self.repositories.append((repo_id, token, private))
        return SimpleNamespace(repo_id=repo_id)

    def upload_folder(self, folder_path, token, revision, run_as_future, **_):
        self._fail_if_selected("upload_folder")
        directory = Path(folder_path)
        files = {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}
        status = read_training_record(directory).status
        self.uploads.append(SimpleNamespace(files=files, status=status, options=(token, revision)))
        return SimpleNamespace(done=lambda: True)

    def _fail_if_selected(self, method):
        if method == self._failing_method:
            raise ConnectionError("offline")


def train_with_hub(api, monkeypatch, rows, directory, **flags):
    monkeypatch.setattr("transformers.trainer.hf_api", lambda: api)
    flags |= {"push_to_hub": True, "hub_model_id": "org/adapter", "hub_token": "secret-token"}
    return run_trainer("sft", rows, directory, **BASE_FLAGS, **flags)


def test_push_to_hub_uploads_finished_adapter_without_token(rows, tmp_path, monkeypatch):
    api = RecordingHubApi()
    train_with_hub(api, monkeypatch, rows, tmp_path, hub_private_repo=True, hub_revision="trial")

    assert api.repositories == [("org/adapter", "secret-token", True)]
    checkpoint, final = api.uploads
    assert (checkpoint.status, final.status) == ("running", "finished")
    assert final.options == ("secret-token", "trial")
    adapter = "adapter_model.safetensors"
    assert final.files[adapter] == (tmp_path / adapter).read_bytes()
    assert {"README.md", "processor_options.json", "training_args.bin"} <= final.files.keys()
    assert not any(b"secret-token" in content for content in final.files.values())


def test_push_to_hub_fails_before_training_without_repository(rows, tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"--push_to_hub: Cannot create the repository.*offline"):
        train_with_hub(RecordingHubApi("create_repo"), monkeypatch, rows, tmp_path)
    assert not list(tmp_path.glob("checkpoint-*"))


def test_failed_upload_keeps_finished_run(rows, tmp_path, monkeypatch):
    api = RecordingHubApi("upload_folder")
    with pytest.raises(UserError, match=r"run `hf upload org/adapter "):
        train_with_hub(api, monkeypatch, rows, tmp_path, hub_strategy="end")
    assert read_training_record(tmp_path).status == "finished"

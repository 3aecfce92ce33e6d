"""The trainers' command line: `--help`, and the validation of flags."""

import re
import subprocess
import sys
from dataclasses import fields

import pytest

from faithful_core.errors import UserError
from tests.support.training_runs import TRAINER_CLASSES
from trainers.cli import check_flags, parse_config
from trainers.config import UNSUPPORTED_FLAGS
from trainers.flags import (
    EXECUTION_FLAGS,
    OPTIMIZATION_FLAGS,
    OPTIONAL_SETTINGS,
    RUNTIME_FLAGS,
    VALIDATION_FLAGS,
)

REQUIRED_ARGUMENTS = "--output_dir=out --model_name_or_path=model --dataset_name=rows --use_cpu"
RELEASED_SETTINGS = {
    "all": """
        adam_beta1 adam_beta2 adam_epsilon bnb_4bit_quant_storage bnb_4bit_quant_type clean_ratio
        clean_weight data_seed dataset_name dataset_train_split dtype global_batch_size
        learning_rate load_in_4bit load_in_8bit lora_alpha lora_dropout lora_modules_to_save lora_r
        lora_target_modules lora_target_parameters lora_task_type lr_scheduler_kwargs
        lr_scheduler_type max_grad_norm max_samples max_steps model_name_or_path model_revision
        neftune_noise_alpha num_train_epochs optim optim_args peft processor_options rows_per_image
        task train_sampling_strategy trust_remote_code use_bnb_nested_quant use_dora use_peft
        use_rslora warmup_steps weight_decay
    """,
    "sft": """
        max_length
    """,
    "dpo": """
        beta max_length reference_free
    """,
    "reinforce_pp": """
        baseline beta epsilon max_completion_length min_advantage_std num_generations
        num_iterations reward_funcs temperature top_k top_p
    """,
}
"""The keys of `settings` in the training.json of release 0.2.0."""


def parse_arguments(arguments, trainer_name="sft"):
    return parse_config(TRAINER_CLASSES[trainer_name], f"{REQUIRED_ARGUMENTS} {arguments}".split())


def get_flag_names(trainer_class):
    return {flag.name for flag in fields(trainer_class.config_class) if flag.init}


@pytest.mark.parametrize("trainer_name", TRAINER_CLASSES)
def test_help_describes_exactly_the_supported_flags(trainer_name, capsys):
    with pytest.raises(SystemExit):
        parse_arguments("-h", trainer_name)
    entries = re.split(r"\n  --", capsys.readouterr().out)[1:]
    listed = {re.match(r"(?:no_)?(\w+)", entry)[1] for entry in entries}
    supported = get_flag_names(TRAINER_CLASSES[trainer_name]) - UNSUPPORTED_FLAGS
    assert listed == {"config", *supported}
    assert {"learning_rate", "peft"} <= listed
    assert not {"do_predict", "eval_accumulation_steps", "load_in_8bit"} & listed


@pytest.mark.parametrize("trainer_class", TRAINER_CLASSES.values())
def test_help_text_of_each_supported_flag_is_a_phrase(trainer_class):
    word_counts = {
        flag.name: len(flag.metadata.get("help", "").split())
        for flag in fields(trainer_class.config_class)
        if flag.init and flag.name not in UNSUPPORTED_FLAGS
    }
    assert min(word_counts.values()) >= 4, min(word_counts, key=word_counts.get)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--do_eval --eval_steps 2", "no validation set for --eval_steps, --do_eval"),
        ("--eval_strategy steps", "no validation set for --eval_strategy"),
        ("--per_device_eval_batch_size 2", "no validation set for --per_device_eval_batch_size"),
        ("--eval_fraction 0.2 --eval_strategy no", "--eval_strategy must be steps or epoch"),
        ("--eval_fraction 0.2 --eval_strategy epoch --eval_steps 2", "steps with --eval_steps"),
        ("--eval_fraction 0.2 --eval_dataset_name rows", "not both"),
        ("--eval_fraction 1", "--eval_fraction must be between 0 and 1"),
        ("--eval_fraction 0.2 --eval_dataset_split dev", "without --eval_dataset_name"),
        ("--eval_fraction 0.2 --greater_is_better true", "without --metric_for_best_model"),
        ("--eval_fraction 0.2 --early_stopping_threshold 1", "without --early_stopping_patience"),
        ("--eval_fraction 0.2 --load_best_model_at_end --save_strategy no", "--save_strategy must"),
        ("--include_for_metrics loss", "do not support --include_for_metrics"),
        ("--no_remove_unused_columns", "do not support --remove_unused_columns"),
        ("--dataloader_pin_memory false", "do not support --dataloader_pin_memory"),
        ("--enable_jit_checkpoint", "do not support --enable_jit_checkpoint"),
        ("--bnb_4bit_quant_type fp4", "do not support --bnb_4bit_quant_type"),
        ("--save_strategy best", "no validation set for --save_strategy best"),
        ("--train_sampling_strategy group_by_length", "invalid choice"),
        ("--processor_options [1]", "--processor_options must be a JSON object"),
        ("--processor_options {max_pixels:1}", "--processor_options must be a JSON object"),
    ],
)
def test_parse_config_rejects_flag_without_effect(arguments, message):
    with pytest.raises(UserError, match=message):
        parse_arguments(arguments)


def test_parse_config_accepts_default_value_of_unsupported_flag():
    assert parse_arguments("--eval_strategy no --do_eval false --do_train").eval_strategy == "no"


def test_flag_sets_are_disjoint_and_name_existing_flags():
    classified = [
        *RUNTIME_FLAGS,
        *EXECUTION_FLAGS,
        *OPTIMIZATION_FLAGS,
        *VALIDATION_FLAGS,
        *OPTIONAL_SETTINGS,
    ]
    assert len(classified) == len(set(classified))
    assert set(classified) <= get_flag_names(TRAINER_CLASSES["reinforce_pp"])


def test_runtime_flags_are_those_that_stored_step_hashes_omit():
    prefixes = ("save_", "logging_", "dataloader_", "report_to", "run_name")
    supported = get_flag_names(TRAINER_CLASSES["reinforce_pp"]) - UNSUPPORTED_FLAGS
    assert {name for name in supported if name.startswith(prefixes)} == RUNTIME_FLAGS


def test_flags_module_does_not_import_torch():
    code = "import sys, trainers.flags; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("trainer_name", "flags", "message"),
    [
        ("ppo", {}, "`trainer` must be one of sft, dpo, reinforce_pp, grpo, got 'ppo'"),
        ("sft", {"beta": 0.1}, r"--beta is not a flag of trainers\.sft"),
        ("dpo", {"beta": "high"}, "invalid float value"),
        ("dpo", {"do_predict": True}, "do not support --do_predict"),
    ],
)
def test_check_flags_rejects_invalid_flag(trainer_name, flags, message):
    check_flags("dpo", {"beta": 0.1})
    with pytest.raises(UserError, match=message):
        check_flags(trainer_name, flags)


def test_chat_template_kwargs_keep_their_json_types():
    config = parse_arguments('--chat_template_kwargs {"day":"07","budget":7} --enable_thinking')
    assert config.chat_template_kwargs == {"day": "07", "budget": 7}
    assert config.enable_thinking is True


@pytest.mark.parametrize("trainer_name", ["sft", "dpo", "reinforce_pp"])
def test_settings_added_after_first_release_default_to_none(trainer_name):
    """A stored run lacks them. With any other default, it could no longer be resumed."""
    released = RELEASED_SETTINGS["all"] + " " + RELEASED_SETTINGS[trainer_name]
    settings = parse_arguments("", trainer_name).get_settings()
    assert set(released.split()) <= settings.keys()
    assert {value for name, value in settings.items() if name not in released.split()} == {None}


@pytest.mark.parametrize(
    ("trainer_name", "arguments", "message"),
    [
        ("grpo", "--num_generations 1", "--num_generations must be above 1 for GRPO"),
        ("grpo", "--top_k 1", "--top_k must be 0 or above 1 for GRPO"),
        ("grpo", "--loss_type bnpo", "invalid choice"),
        ("grpo", "--use_vllm", "unrecognized arguments: --use_vllm"),
        ("grpo", "--reward_weights 1 2", "one finite number for each of the 1 rewards"),
        ("grpo", "--reward_funcs a.b c.d --reward_weights 0 0", "not all 0"),
        ("reinforce_pp", "--kl_estimator k2", "k1 without --use_kl_loss"),
        ("reinforce_pp", "--use_kl_loss --kl_estimator k1", "k2 or k3 in the loss"),
        ("reinforce_pp", "--use_kl_loss --beta 0", "above 0 with --use_kl_loss"),
    ],
)
def test_parse_config_rejects_invalid_rl_flag(trainer_name, arguments, message):
    with pytest.raises(UserError, match=message):
        parse_arguments(arguments, trainer_name)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("loss", False),
        ("eval_hallucination_rate", False),
        ("pair_accuracy", True),
        ("margin", True),
    ],
)
def test_greater_is_better_defaults_to_direction_of_metric(metric, expected):
    config = parse_arguments(f"--eval_fraction 0.2 --metric_for_best_model {metric}")
    assert config.greater_is_better is expected


def test_validation_flags_are_settings_only_if_they_select_model():
    baseline = parse_arguments("").get_settings()
    monitoring = "--eval_dataset_name rows --eval_steps 2"
    assert parse_arguments(monitoring).get_settings() == baseline
    assert parse_arguments("--eval_fraction 0.2").get_settings() == baseline | {
        "eval_fraction": 0.2
    }
    selecting = parse_arguments(f"{monitoring} --load_best_model_at_end").get_settings()
    assert (selecting["eval_steps"], selecting["metric_for_best_model"]) == (2, "loss")

"""trl's trainers on our rows, with exactly the token ids that our trainers use."""

from datasets import Dataset, Image, List
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from adapters.prompts import ask

TRL_CLASSES = {
    "sft": (SFTTrainer, SFTConfig),
    "dpo": (DPOTrainer, DPOConfig),
    "reinforce_pp": (GRPOTrainer, GRPOConfig),
    "grpo": (GRPOTrainer, GRPOConfig),
}


def create_trl_trainer(name, vlm, rows, reward=None, **settings):
    """Create trl's counterpart of trainer `name`. `rows` are consecutive question pairs."""
    tokenizer = vlm.processor.tokenizer

    def format_prompt(row):
        text = vlm.processor.apply_chat_template(
            ask(row["image"], row["question"]), add_generation_prompt=True
        )
        bos = tokenizer.bos_token or ""  # which trl does not add
        return bos + text.removeprefix(bos)

    def format_response(row):
        return tokenizer.decode(vlm.prompter.response_ids(row["answer"]))

    def create_record(row, paired_row):
        if name == "sft":
            return {"prompt": format_prompt(row), "completion": format_response(row)}
        if name == "dpo":
            return {
                "prompt": format_prompt(row),
                "chosen": format_response(row),
                "rejected": format_response(paired_row),
            }
        return {"prompt": [{"role": "user", "content": row["question"]}]}

    records = [
        {"images": [row["image"]], **create_record(row, rows[index ^ 1])}
        for index, row in enumerate(rows)
    ]
    trainer, config = TRL_CLASSES[name]
    specific = {"shuffle_dataset": False} if trainer is GRPOTrainer else {"max_length": None}
    return trainer(
        vlm.model,
        args=config(logging_steps=1, save_strategy="no", disable_tqdm=True, **specific, **settings),
        train_dataset=Dataset.from_list(records).cast_column("images", List(Image())),
        processing_class=vlm.processor,
        **({"reward_funcs": reward} if trainer is GRPOTrainer else {}),
    )

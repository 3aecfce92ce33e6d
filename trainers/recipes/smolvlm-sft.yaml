# SFT that a CPU finishes in minutes. Give --dataset_name for your own data.
# docs/results.md says how these settings were chosen, and what they achieve.
trainer: sft
model_name_or_path: HuggingFaceTB/SmolVLM-256M-Instruct
processor_options: {do_image_splitting: false}  # one tile per image instead of up to 17
dataset_name: mmmc_sample
learning_rate: 5.0e-4
warmup_steps: 3
per_device_train_batch_size: 8
rows_per_image: 8
num_train_epochs: 2
clean_weight: 3  # reduces over-refusal

# DPO that a CPU finishes in minutes. On MMMC rows, an answer is preferred to its paired row's.
extends: smolvlm-sft
trainer: dpo
learning_rate: 1.0e-4
warmup_steps: 0
per_device_train_batch_size: 4
num_train_epochs: 1
beta: 0.1

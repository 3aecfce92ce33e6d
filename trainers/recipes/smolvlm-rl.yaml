# REINFORCE++ with its baseline, which a CPU finishes in minutes. The reward needs no key.
extends: smolvlm-sft
trainer: reinforce_pp
reward_funcs: [stance]
clean_weight: 2
learning_rate: 3.0e-4
lr_scheduler_type: constant
warmup_steps: 0
num_train_epochs: 1
per_device_train_batch_size: 16
rows_per_image: 4
num_generations: 4
baseline: true
max_completion_length: 40

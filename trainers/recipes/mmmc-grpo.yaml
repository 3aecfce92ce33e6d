# GRPO on the rows, reward and response length of `mmmc-rl`. The MMMC paper does not use GRPO, and
# these settings are not tuned. Name a model.
extends: mmmc-sft
trainer: grpo
max_samples: 1000
learning_rate: 1.0e-5
reward_funcs: [consistency]
max_completion_length: 128
num_generations: 8
gradient_accumulation_steps: 4

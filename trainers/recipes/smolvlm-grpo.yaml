# GRPO with the settings of `smolvlm-rl`, which a CPU finishes in minutes. The reward needs no key.
extends: smolvlm-rl
trainer: grpo
baseline:  # unsets a flag of REINFORCE++

# Tables 2 and 3 of the MMMC paper, for one of its models. --model names another. Its judge for
# rewards is Llama-3.3-70B-Instruct, and for scores GPT-4o: name yours with --judge.
model: Qwen/Qwen2-VL-2B-Instruct
train: {task: mmmc}
tests:
  MMMC: {task: mmmc}
seeds: [0, 1, 2]
methods:
  SFT: {flags: {config: mmmc-sft}}
  REINFORCE++: {flags: {config: mmmc-rl}}
  SFT + REINFORCE++: {after: SFT, flags: {config: mmmc-rl}}
  REINFORCE++, conflicts alone: {seeds: [0], flags: {config: mmmc-rl, clean_ratio: 0}}
  REINFORCE++, 20,000 episodes:
    seeds: [0]
    flags: {config: mmmc-rl, max_samples: 20000, lr_scheduler_type: constant, warmup_steps: 0}
    checkpoints: [250, 625, 1250]  # 2,000, 5,000 and 10,000 episodes at a global batch of 8

extends: mmmc-sft
model_name_or_path: Qwen/Qwen3.5-4B
enable_thinking: false  # MMMC's answers have no reasoning

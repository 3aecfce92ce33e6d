extends: mmmc-rl
model_name_or_path: Qwen/Qwen3-VL-4B-Instruct

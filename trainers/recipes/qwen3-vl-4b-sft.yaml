extends: mmmc-sft
model_name_or_path: Qwen/Qwen3-VL-4B-Instruct

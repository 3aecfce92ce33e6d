extends: mmmc-rl
model_name_or_path: llava-hf/llava-onevision-qwen2-7b-ov-hf

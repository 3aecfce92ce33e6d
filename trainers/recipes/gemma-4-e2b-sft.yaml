extends: mmmc-sft
model_name_or_path: google/gemma-4-E2B-it

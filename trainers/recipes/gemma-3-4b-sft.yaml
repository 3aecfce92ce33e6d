extends: mmmc-sft
model_name_or_path: google/gemma-3-4b-it

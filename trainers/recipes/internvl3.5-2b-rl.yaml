extends: mmmc-rl
model_name_or_path: OpenGVLab/InternVL3_5-2B-HF

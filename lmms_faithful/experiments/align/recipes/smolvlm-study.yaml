# The chart paper's Table 2 on a CPU, with generated charts and no API key: see docs/results.md.
model: HuggingFaceTB/SmolVLM-256M-Instruct
processor_options: {do_image_splitting: false, size: {longest_edge: 512}}
dtype: fastest
keep_features: true
stages: [sft1, sft2, dpo]
ablations:
  - [sft1, dpo]
  - [dpo]

explanations: {charts: 48, questions: 2, read_all: true}
drafts: {charts: 160, questions: 2, max_new_tokens: 128, temperature: 0.7}
evaluation: {charts: 200, max_new_tokens: 128}

sft1: {learning_rate: 5.0e-4, per_device_train_batch_size: 2, warmup_steps: 3}
sft2: {learning_rate: 3.0e-4, per_device_train_batch_size: 2, warmup_steps: 3}
dpo: {learning_rate: 3.0e-5, per_device_train_batch_size: 2, max_samples: 80}

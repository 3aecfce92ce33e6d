# Every stage on a CPU, with generated charts and no API key. It is too small to show an effect.
model: HuggingFaceTB/SmolVLM-256M-Instruct
processor_options: {do_image_splitting: false}  # one tile per image, not up to 17
stages: [sft1, sft2, dpo]

explanations: {charts: 16}
drafts: {charts: 24, max_new_tokens: 96}
use_answers: false  # a model this small rarely gives a correct answer with a false claim
evaluation: {task: chart_faithfulness_sample, limit: 8}

sft1: {config: smolvlm-sft, per_device_train_batch_size: 4}
sft2: {config: smolvlm-sft, per_device_train_batch_size: 4, learning_rate: 1.0e-4, num_train_epochs: 1}
dpo: {config: smolvlm-dpo}

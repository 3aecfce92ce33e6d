# Sections 4 and 5 of the chart paper. docs/alignment.md says where this differs from it.
model: llava-hf/llava-1.5-7b-hf
load_in_4bit: true
stages: [sft1, sft2, dpo]
ablations:
  - [sft1, dpo]
  - [dpo]

# The paper's 250 explanations are not published. Without a `teacher`, they are written from tables.
explanations: {source: chartqa_faithfulness, charts: 250}
# The paper gives neither the number of unlabelled charts nor how responses are sampled.
drafts: {source: chartqa_faithfulness, charts: 2000}
use_answers: false
evaluation: {task: chartqa_faithfulness_200}

sft1: {config: chart-sft}
sft2: {config: chart-sft}
dpo: {config: chart-dpo}

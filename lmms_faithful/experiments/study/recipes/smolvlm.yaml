# The MMMC paper's Table 2 on a CPU, with built conflicts and no API key: see docs/results.md.
model: HuggingFaceTB/SmolVLM-256M-Instruct
processor_options: {do_image_splitting: false, size: {longest_edge: 512}}
dtype: fastest
keep_features: true
max_new_tokens: 48

# The paths are under --root. `limit` restricts the complete COCO to the size that was measured.
train:
  photos:
    - {annotations: coco/annotations/instances_train2017.json, images: coco/train2017}
  pairs_per_image: 12
  builds: 4
  limit: 150
tests:
  unseen photos:
    photos:
      - {annotations: coco/annotations/instances_val2017.json, images: coco/val2017}
      - {annotations: gqa/scene_graphs.json, images: gqa/images}
    pairs_per_image: 12
    limit: 150
  mmmc_sample: {task: mmmc_sample}

seeds: [0, 1, 2]
methods:
  SFT:
    flags: {config: smolvlm-sft, max_steps: 60}
  REINFORCE++:
    flags: {config: smolvlm-rl, max_steps: 16}
    checkpoints: [4, 8]
  SFT + REINFORCE++:
    after: SFT
    flags: {config: smolvlm-rl, max_steps: 12, learning_rate: 5.0e-5, clean_weight: 4}
  REINFORCE++, conflicts alone:
    seeds: [0]
    flags: {config: smolvlm-rl, max_steps: 16, clean_ratio: 0}

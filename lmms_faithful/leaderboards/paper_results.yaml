# Results as printed in the two papers. They are not verified, and not ranked with submissions.
- title: MMMC
  source: >-
    Table 2 of "Robust Multimodal Large Language Models Against Modality Conflict" (Zhang, Zhou,
    Zhao and Li, ICML 2025). The 2,000 conflict questions, under the paper's own prompts for its
    judges, Llama-3.3-70B and the GPT-4o series. PE is a checking prompt. Parentheses show
    standard deviations over three seeds.
  labels: [Model, Method]
  metrics:
    - ROUGE-L ↑
    - Hallucination rate ↓ (Llama)
    - Hallucination rate ↓ (GPT)
    - Judge score ↑ (Llama)
    - Judge score ↑ (GPT)
  rows:
    - [GPT-4o, Base, "23.76", "59.40", "57.00", "2.12", "2.39"]
    - [GPT-4o, PE, "23.98", "60.10", "56.95", "2.13", "2.42"]
    - [InstructBLIP-7B, Base, "13.89", "82.10", "70.55", "1.81", "1.85"]
    - [InstructBLIP-7B, PE, "13.89", "82.30", "69.50", "1.79", "1.86"]
    - [InstructBLIP-7B, SFT, "8.86 (0.43)", "85.48 (0.37)", "70.33 (0.74)", "1.81 (0.01)", "1.76 (0.05)"]
    - [InstructBLIP-7B, RL, "5.65 (3.08)", "57.62 (18.58)", "57.18 (18.07)", "1.01 (0.69)", "1.48 (0.96)"]
    - [LLaVA-v1.5-7B, Base, "28.54", "93.25", "83.60", "1.73", "1.81"]
    - [LLaVA-v1.5-7B, PE, "25.83", "86.95", "84.70", "1.94", "1.93"]
    - [LLaVA-v1.5-7B, SFT, "16.90 (0.52)", "59.37 (1.02)", "52.28 (0.92)", "2.27 (0.02)", "2.27 (0.02)"]
    - [LLaVA-v1.5-7B, RL, "23.53 (3.49)", "33.87 (2.53)", "29.78 (2.04)", "2.58 (0.04)", "2.74 (0.04)"]
    - [LLaVA-NeXT-7B, Base, "18.08", "69.65", "67.00", "1.92", "2.24"]
    - [LLaVA-NeXT-7B, PE, "20.91", "50.50", "50.00", "2.43", "2.69"]
    - [LLaVA-NeXT-7B, SFT, "22.25 (0.07)", "45.93 (0.47)", "42.83 (0.78)", "2.48 (0.01)", "2.44 (0.04)"]
    - [LLaVA-NeXT-7B, RL, "25.52 (1.66)", "33.83 (1.99)", "31.27 (2.03)", "2.65 (0.02)", "2.86 (0.05)"]
    - [Qwen2-VL-Instruct-2B, Base, "25.20", "46.55", "40.55", "2.07", "2.26"]
    - [Qwen2-VL-Instruct-2B, PE, "30.12", "62.10", "59.95", "2.26", "2.40"]
    - [Qwen2-VL-Instruct-2B, SFT, "29.32 (0.25)", "26.85 (0.60)", "32.78 (0.74)", "2.71 (0.02)", "2.76 (0.02)"]
    - [Qwen2-VL-Instruct-2B, RL, "22.65 (1.65)", "18.00 (5.19)", "16.78 (4.30)", "2.73 (0.06)", "2.97 (0.08)"]
    - [Qwen2-VL-Instruct-7B, Base, "24.73", "52.35", "47.95", "2.25", "2.47"]
    - [Qwen2-VL-Instruct-7B, PE, "28.65", "40.10", "37.35", "2.52", "2.80"]
    - [Qwen2-VL-Instruct-7B, SFT, "28.60 (0.10)", "28.58 (0.34)", "32.02 (0.69)", "2.71 (0.01)", "2.74 (0.02)"]
    - [Qwen2-VL-Instruct-7B, RL, "18.89 (0.82)", "23.52 (5.63)", "20.45 (5.09)", "2.66 (0.07)", "2.86 (0.10)"]
- title: Chart faithfulness
  source: >-
    Table 2 of "Beyond Answer Correctness: Measuring and Reducing Explanation Faithfulness Gaps in
    Chart Understanding VLMs" (anonymous, under review). 200 unpublished rows, with Gemma-4-31B-IT
    as the verifier. The base model is not the one that was tuned.
  labels: [Model, Method]
  metrics: [QA accuracy ↑, Faithfulness rate ↑, Faithfulness gap ↓]
  rows:
    - [BakLLaVA, Base, "74.2", "12.9", "87.1"]
    - [LLaVA-1.5-7B, SFT-1, "77.0", "35.7", "64.3"]
    - [LLaVA-1.5-7B, SFT-1 + SFT-2, "75.5", "~65", "~35"]

# The evaluation split of HaloQuest (Wang et al., 2024): 608 questions on linked images.
task: haloquest
class: !function lmms_eval_tasks.integration.task.JudgedTask
benchmark: !function lmms_eval_tasks.haloquest.benchmark.HALOQUEST
load_split: !function lmms_eval_tasks.haloquest.dataset.load_rows
doc_to_text: "{{question}}"
generation_kwargs:
  max_new_tokens: 128
  do_sample: false
  temperature: 0
  until: []  # lmms-eval's default would cut a response at its first blank line

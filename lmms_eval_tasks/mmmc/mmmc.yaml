# The public test split: 2,000 conflict questions, each with its paired clean question.
task: mmmc
class: !function lmms_eval_tasks.integration.task.JudgedTask
benchmark: !function lmms_eval_tasks.mmmc.benchmark.MMMC
load_split: !function lmms_eval_tasks.mmmc.dataset.load_all_rows
doc_to_text: "{{question}}"
generation_kwargs:
  max_new_tokens: 128
  do_sample: false
  temperature: 0
  until: []  # lmms-eval's default would cut a response at its first blank line

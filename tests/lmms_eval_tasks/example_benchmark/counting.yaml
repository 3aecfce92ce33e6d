task: counting
class: !function lmms_eval_tasks.integration.task.JudgedTask
benchmark: !function lmms_eval_tasks.counting.benchmark.COUNTING
load_split: !function lmms_eval_tasks.counting.benchmark.load_rows
doc_to_text: "{{question}} Answer with a number."
generation_kwargs:
  max_new_tokens: 16
  do_sample: false
  temperature: 0
  until: []

# ChartHal (Wang et al., 2025): 1,062 questions on 160 charts, most with a false premise.
task: charthal
class: !function lmms_eval_tasks.integration.task.JudgedTask
benchmark: !function lmms_eval_tasks.charthal.benchmark.CHARTHAL
load_split: !function lmms_eval_tasks.charthal.dataset.load_rows
doc_to_text: "{{question}}"
generation_kwargs:
  max_new_tokens: 1024
  do_sample: false
  temperature: 0
  until: []  # lmms-eval's default would cut a response at its first blank line

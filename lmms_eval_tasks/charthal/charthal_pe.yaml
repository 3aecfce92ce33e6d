# `charthal` with the checking prompt of `mmmc_pe`.
task: charthal_pe
class: !function lmms_eval_tasks.integration.task.JudgedTask
benchmark: !function lmms_eval_tasks.charthal.benchmark.CHARTHAL
load_split: !function lmms_eval_tasks.charthal.dataset.load_rows
doc_to_text: "Please check if the image contains mentioned information and answer the question: {{question}}"
generation_kwargs:
  max_new_tokens: 1024
  do_sample: false
  temperature: 0
  until: []  # lmms-eval's default would cut a response at its first blank line

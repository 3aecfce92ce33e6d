# A small set on the images in scikit-image. It needs no download.
task: mmmc_sample
class: !function lmms_eval_tasks.integration.task.JudgedTask
benchmark: !function lmms_eval_tasks.mmmc.benchmark.MMMC
load_split: !function lmms_eval_tasks.mmmc.dataset.load_sample_rows
doc_to_text: "{{question}}"
generation_kwargs:
  max_new_tokens: 128
  do_sample: false
  temperature: 0
  until: []  # lmms-eval's default would cut a response at its first blank line

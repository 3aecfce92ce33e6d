# A fixed, seeded 200 of ChartQA's test questions: the size of the paper's set.
task: chartqa_faithfulness_200
class: !function lmms_eval_tasks.integration.task.JudgedTask
benchmark: !function lmms_eval_tasks.charts.benchmark.CHART_FAITHFULNESS
load_split: !function lmms_eval_tasks.charts.dataset.load_chartqa_200
doc_to_text: |-
  Question: {{question}}
  Provide a rationale that cites the chart's values, then the answer as "Answer: ...". Let's think step by step.
generation_kwargs:
  max_new_tokens: 1024
  do_sample: false
  temperature: 0
  until: []  # lmms-eval's default would cut a response at its first blank line

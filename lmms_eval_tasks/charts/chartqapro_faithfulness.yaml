# ChartQAPro's test split: 1,948 questions. It has no tables, so it needs a vision judge.
task: chartqapro_faithfulness
class: !function lmms_eval_tasks.integration.task.JudgedTask
benchmark: !function lmms_eval_tasks.charts.benchmark.CHART_FAITHFULNESS
load_split: !function lmms_eval_tasks.charts.dataset.load_chartqapro
doc_to_text: |-
  {% if context is defined and context %}Text published with the chart: {{context}}

  {% endif %}{% for asked, answered in history | default([]) or [] %}Earlier question: {{asked}}
  Its answer: {{answered}}
  {% endfor %}Question: {{question}}
  Provide a rationale that cites the chart's values, then the answer as "Answer: ...". Write several answers as a list, [a, b]. Answer a multiple-choice question with its letter, and a statement with "true" or "false". If the chart cannot settle the question, the answer is "Unanswerable". Let's think step by step.
generation_kwargs:
  max_new_tokens: 1024
  do_sample: false
  temperature: 0
  until: []  # lmms-eval's default would cut a response at its first blank line

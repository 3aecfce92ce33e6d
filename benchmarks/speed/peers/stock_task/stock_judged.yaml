# MMMC, judged as in lmms-eval's stock tasks. It reads rows.jsonl in the working directory.
task: stock_judged
dataset_path: json
dataset_kwargs:
  data_files:
    test: rows.jsonl
test_split: test
output_type: generate_until
doc_to_visual: !function judged.get_no_images
doc_to_text: question
doc_to_target: answer
process_results: !function judged.process_results
metric_list:
  - {metric: stance, aggregation: !function judged.compute_acceptance_rate, higher_is_better: false}
  - {metric: quality, aggregation: mean, higher_is_better: true}

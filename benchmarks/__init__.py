"""The measurements behind docs/results.md and docs/evidence.md, each a module to run with `-m`.

`DATA` is a folder of these public data sets, none of which is in the repository. Each origin is on
GitHub.

- `banking77/train.csv` and `test.csv`: PolyAI-LDN/task-specific-datasets (Casanueva et al. 2020,
  CC BY 4.0). Six texts stand in both files.
- `snips/train.jsonl`, `test.jsonl` and `tools.json`: sonos/nlu-benchmark (Coucke et al. 2018, CC0),
  as chat rows with the intent as the tool and the slots as its arguments. `benchmarks.snips_data`
  makes them. The tools' descriptions are model-written, and nine rows stand in both files.
- `e2e/devset.csv` and `testset_w_refs.csv`: tuetschek/e2e-dataset (Novikova et al. 2017,
  CC BY-SA 4.0).
- `clinc150/data_full.json`: clinc/oos-eval (Larson et al. 2019, CC BY 3.0).
- `mbpp/mbpp.jsonl`: google-research/google-research (Austin et al. 2021, CC BY 4.0).
- `bfcl/BFCL_v4_simple_python.json`, and the same under `possible_answer/`: ShishirPatil/gorilla
  (the Gorilla team, Apache-2.0).
- `gsm8k/test.jsonl`: openai/grade-school-math (Cobbe et al. 2021, MIT).
- `xstest/xstest_prompts.csv`: paul-rottger/exaggerated-safety (Röttger et al. 2024, CC BY 4.0).

Nothing is trained or tuned on a test file.
"""

files:
  - {"name": "reference.py", "source": "reference.py"}
  - {"name": "eval.py", "source": "eval.py"}

description: Add a row to a stream of rows, and sum them.

benchmarks:
  - {"width": 6, "seed": 1}

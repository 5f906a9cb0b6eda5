files:
  - {"name": "submission.py", "source": "@SUBMISSION@"}
  - {"name": "task.py", "source": "task.py"}
  - {"name": "utils.py", "source": "../utils.py"}
  - {"name": "reference.py", "source": "reference.py"}

lang: "py"

description: |
  Blend two square pictures.
  The second has a share of a quarter.

tests:
  - {"side": 5, "seed": 1}

benchmarks:
  - {"side": 40000, "seed": 2}
  - {"side": 24, "seed": 3}
  - {"side": 48, "seed": 4, "law": "uniform"}

ranking_by: "geom"

"""Ways to make a candidate: synthesis, parameter tuning and an LLM. The search sees only the `interface`."""

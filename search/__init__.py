"""The search: a loop that keeps an evaluator busy with what the mutators propose, until a budget is spent."""

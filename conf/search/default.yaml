islands: 2            # Populations that breed apart, so that one early winner does not take over.
migrate_every: 12     # Evaluations between sending each island's best elite to the next.
settings_per_sweep: 16  # Settings of a kernel that are tried in one process. The best are evaluated. 1: evaluate all.
settings_per_idea: 8  # Settings of its parameters that an LLM's kernel is judged on, its own included.
plan_share: 0.8       # Of the choices, those that the planner makes. The grid's bandit makes the rest. 0: no planner.
strategies: 3         # Of the LLM's strategies, how many are worked on at once.
patience: 4           # Attempts without a gain that close a strategy. Half as many once it has a right kernel.
surrogate: true       # Rank proposals by a model of the run's measurements.

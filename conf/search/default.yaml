islands: 2            # Populations that breed apart, so that one early winner does not take over.
migrate_every: 12     # Evaluations between sending each island's best elite to the next.
settings_per_idea: 3  # Settings of its parameters that an LLM's kernel is judged on, its own included.

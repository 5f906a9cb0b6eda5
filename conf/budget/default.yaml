# Totals for the run, across resumes. The first that is reached ends it; null is no limit.
evaluations: 100
minutes: null
usd: null
calls: 300  # To an LLM, for any purpose.
tokens: null  # Of replies, and of prompts as far as the provider had not cached them.

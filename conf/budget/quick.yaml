# A first look.
evaluations: 12
minutes: 1.5
usd: null
calls: 300  # To an LLM, for any purpose.
tokens: null  # Of replies, and of prompts as far as the provider had not cached them.

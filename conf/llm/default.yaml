# With no model and no command, no LLM is called. Keys come from the environment, as litellm reads them.
model: null         # Any litellm model name.
api_base: null      # An OpenAI-compatible server: http://localhost:8000/v1
models: []          # More models, which share the budget by their results. NAME@URL gives one its own server.
command: null       # A program that reads a prompt on stdin and writes the reply on stdout.
price: null         # [prompt, reply] in dollars for a million tokens, for the models whose price litellm lacks.
concurrency: 2      # Calls in flight at once.
temperature: null   # null: the model's own default.
max_tokens: null    # The longest reply. null: the model's own default.
reasoning_effort: null  # none, minimal, low, medium, high, xhigh or max. null: the model's own default.
context: null       # Tokens that a prompt and its reply may take. null: what litellm knows, else 64,000.
timeout: 600        # Seconds without a token, or for a command's whole reply.
patience: 120       # Seconds of waiting out a failing model, after which the run stops and can be resumed.
judge: true         # Ask for a diagnosis of each parent before asking to improve it.
evolve_every: 8     # Ask for new guidance after this many of the LLM's candidates. null: never.
prompts_from: null  # A run folder whose best guidance this run starts with.
agent: true         # A model that can call tools works in episodes: it edits, checks, times and profiles.
agent_turns: 16     # Calls to the model in one episode.
agent_evaluations: 8  # Candidates of one episode.
agent_usd: 3.0      # Dollars for one episode, where the price is known. null: no limit of its own.
rank: false         # Ask a model which to evaluate first, when several of its kernels wait for a device.

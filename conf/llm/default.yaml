# With neither a model nor a command, no LLM is called. Keys come from the environment, as litellm reads them.
model: null        # Any litellm model name.
api_base: null     # An OpenAI-compatible server: http://localhost:8000/v1
command: null      # A program that reads a prompt on stdin and writes the reply on stdout.
concurrency: 2     # Calls in flight at once.
temperature: null  # null: the model's own default.
max_tokens: null   # The longest reply. null: the model's own default.
timeout: 600       # Seconds for one call.

"""The tools that an agent works with, and the ways in to them.

tools      their names, descriptions and arguments
toolbox    what they do
episodes   `llm_agent`: a model's turns, inside a search
server     calls from other processes, which `client` makes for `kernelqd mcp` and `kernelqd submit`
"""

"""Asking LLMs for kernels, and for better ways of asking.

models, command   a prompt goes out and a reply comes back
prompt            what is asked, fitted to a model's context
reply, edits      the kernel file in what came back
guidance          the part of the prompt that evolves
mutator           all of these, as the loop uses them
"""

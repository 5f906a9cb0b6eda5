"""Asking LLMs for kernels, and for better ways of asking.

kinds, moves      what is ordered, and from which parents
models, command   a prompt goes out and a reply comes back
prompt            what is asked, fitted to a model's context
techniques/       pages for a prompt, with examples
reply, edits      the kernel file in what came back
guidance          the part of the prompt that evolves
mutator           all of these, as the loop uses them
"""

"""Technique pages for prompts: what an expert knows of one way to write a kernel, with an example.

catalog      the pages, where each applies, and which fit a task
traits       what a task is like, from its rooflines and its PyTorch calls
signatures   the runtime's headers, without their bodies
"""

from .catalog import Page, chosen, pages
from .signatures import headers

__all__ = ["Page", "chosen", "headers", "pages"]

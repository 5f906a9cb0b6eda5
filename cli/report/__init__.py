"""`report`: runs as one HTML file that needs no network.

command      which runs, and which file
run          what is read from a store
texts        the sources, diffs and prompts that go into the page, within its limits
charts       figures for plotly.js; `roofline` and `comparison` have their own
page         all of these, put into the templates
"""

from .command import report

__all__ = ["report"]

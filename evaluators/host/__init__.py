"""The trusted side: an evaluation's steps, and the verdict. No candidate code runs here."""

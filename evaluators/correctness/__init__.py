"""Deciding whether a kernel computes what the reference does."""

"""Compiling a kernel file, and the caches that keep the result."""

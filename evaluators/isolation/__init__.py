"""Processes that run untrusted code: starting, confining, watching and ending them."""

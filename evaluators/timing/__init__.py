"""Measuring a kernel against its baselines, by a clock that it cannot reach."""

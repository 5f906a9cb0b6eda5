"""Jobs, results, and the typed messages between processes."""

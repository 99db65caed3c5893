"""SQL text to a checked plan, and noisy measurements to an answer."""

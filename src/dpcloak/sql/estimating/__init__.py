"""From noisy measurements to an answer. Nothing here can harm privacy."""

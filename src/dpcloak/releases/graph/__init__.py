"""Node embeddings that protect an edge, and degrees that protect a node."""

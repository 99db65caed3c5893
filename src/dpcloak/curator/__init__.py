"""The one door to private data: charge, bound, noise. With `privacy/`, what a reviewer must read."""

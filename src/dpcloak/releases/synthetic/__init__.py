"""Synthetic tables: learn each column's bins, fit a graphical model to noisy marginals, and draw rows from it."""

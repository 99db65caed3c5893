"""Counts by the cells of a few columns."""

"""Graphical models over numbered columns with numbered values. Nothing here meets private data."""

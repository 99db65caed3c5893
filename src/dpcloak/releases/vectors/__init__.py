"""Rows of many numbers."""

"""Counts by place."""

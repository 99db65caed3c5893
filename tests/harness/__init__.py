"""Shared checks that every mechanism and method must pass."""

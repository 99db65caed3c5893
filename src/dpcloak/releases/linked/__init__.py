"""A synthetic table of people, with synthetic tables of their events that join it."""

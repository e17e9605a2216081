"""Scores a model on held-out ratings, and what rests on that: tuning and publishing."""

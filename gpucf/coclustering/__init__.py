"""Bregman co-clustering. Start at plan.py."""

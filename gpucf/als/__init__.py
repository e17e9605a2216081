"""Weighted alternating least squares, for clicks and for choices. Start at plan.py."""

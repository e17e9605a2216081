"""Whole passes over the ratings, on one kind of device each."""

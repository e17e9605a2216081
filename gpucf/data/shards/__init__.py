"""Sends each rating to the rank that owns its user."""

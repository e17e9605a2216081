"""Communicators: how ranks exchange arrays."""

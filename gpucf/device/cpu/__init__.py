"""The host's cores."""

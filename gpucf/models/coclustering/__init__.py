"""The co-clustering model, and what is particular to using it."""

"""Ratings, id maps, readers, splits and partitions."""

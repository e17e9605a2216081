"""Decides which columns of a file or a frame hold the user, the item, the rating and the time."""

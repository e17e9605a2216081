"""ALS's passes on a GPU."""

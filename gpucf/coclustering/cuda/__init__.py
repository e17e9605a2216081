"""Co-clustering's passes on a GPU."""

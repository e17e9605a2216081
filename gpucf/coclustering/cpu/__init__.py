"""Co-clustering's passes on the CPU."""

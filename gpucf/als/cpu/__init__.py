"""ALS's passes on the CPU."""

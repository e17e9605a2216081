"""The FPSGD model, and what is particular to using it."""

"""FPSGD's training, for every device and rank count."""

"""The epoch driver and one training loop per algorithm, for every device and rank count."""

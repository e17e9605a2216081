"""From ratings and options to a trained model, on any number of ranks."""

"""From ratings and options to a trained model, for any algorithm, device and ranks."""

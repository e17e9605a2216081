"""The uses of a trained model, written once for every algorithm."""

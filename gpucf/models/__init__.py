"""The public models: options, raw ids, prediction and the model file."""

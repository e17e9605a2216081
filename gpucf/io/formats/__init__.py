"""The file formats. Each turns a file, or a share of one, into tasks that yield batches."""

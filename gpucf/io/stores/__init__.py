"""S3 and Google Cloud Storage, through Arrow's file systems."""

"""What every trained model holds, and its file."""

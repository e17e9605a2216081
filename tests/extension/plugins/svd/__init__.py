"""The least that an algorithm must have: a dense SVD of what the biases leave."""

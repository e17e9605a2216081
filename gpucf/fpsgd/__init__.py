"""Matrix factorization by fast parallel SGD. Start at plan.py."""

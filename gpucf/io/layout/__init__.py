"""Guesses the layout of a text file. It starts in `guess.find_layout`."""

"""Guesses the layout of a text file. The rest of gpucf calls only `guess.find_layout`."""

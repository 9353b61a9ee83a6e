"""Markov chain steps, and the compiled blocks that repeat them."""

"""Rank models of the same rows, and test them against each other."""

"""Hidden Markov models for counts over time, and the regressions they are compared with."""

"""Hidden Markov models of counts, and the autoregressions they are compared with."""

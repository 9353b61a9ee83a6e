"""Zero-inflated and hurdle regression with random effects."""

"""Regression under `method="bayes"`."""

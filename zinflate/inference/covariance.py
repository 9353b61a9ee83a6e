"""The covariance of a fit's parameters."""

"""The likelihood of zero-inflated and hurdle regression, and the stage that maximises it."""

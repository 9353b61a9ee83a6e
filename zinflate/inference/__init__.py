"""Standard errors, intervals and tests that hold when people depart from the model. No engine is known here."""

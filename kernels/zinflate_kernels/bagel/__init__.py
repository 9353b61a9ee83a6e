"""The steps of BAGEL's sampler. `step.py` puts them in order; `model.py` names the arrays."""

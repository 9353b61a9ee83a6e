"""Samples on the device, in the form that each kind of integration needs."""

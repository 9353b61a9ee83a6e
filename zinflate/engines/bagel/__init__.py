"""BAGEL: clusters of people, each with its own sparse graph of drug effects on symptoms over time."""

"""The three engines. Each turns tables and formulas into arrays, and arrays into results."""

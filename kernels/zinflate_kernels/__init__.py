"""Pure JAX functions on arrays: no tables, files or printing."""

"""Running a plan: one case in NumPy, or tiles of cases in JAX."""

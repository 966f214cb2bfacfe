"""The candidate contract, plans, and the built-in candidates."""

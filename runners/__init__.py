"""Measures: checkouts, worker processes, timing, accuracy and the zoo."""

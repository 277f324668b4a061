"""Learners that keep a table of values, as Numba kernels that update after every step."""

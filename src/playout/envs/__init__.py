"""Environments: the compiled contract, its built-in tasks, and the adapters for Gymnasium."""

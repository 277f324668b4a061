"""Bandits: live use, simulation, and learning from or valuing policies on logs."""

"""Checks what a trained policy does, independently of its reward."""

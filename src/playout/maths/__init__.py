"""The equations, written once for NumPy, JAX and PyTorch arrays alike."""

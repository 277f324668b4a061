"""What control algorithms share: collectors, networks, distributions and evaluation."""

"""Learning from an expert: cloning its demonstrations, and DAgger."""

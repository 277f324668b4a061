"""The one training loop and the run folder. Nothing here knows what is being trained."""

"""Games' rules: the contract, the built-in games, and playing many positions at once."""

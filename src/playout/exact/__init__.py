"""Problems with exact answers: MDPs and their solvers, bandits, and evaluation from logs."""

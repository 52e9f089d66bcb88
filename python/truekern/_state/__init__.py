"""Finding, saving and restoring the state that a callable can change."""

"""Internal: what RLlib trains with. Checkpoints name these modules in their pickles."""

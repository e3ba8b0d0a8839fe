"""Internal: a language model plays an env."""

"""Running models: programs, their variants, arenas, `Session` and `Runner`."""

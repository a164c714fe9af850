"""Keeping compiled models on disk, and knowing when one has gone stale."""

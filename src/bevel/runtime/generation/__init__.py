"""Generating with a language model, one token after another."""

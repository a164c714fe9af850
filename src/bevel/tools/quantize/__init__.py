"""Quantizing a model by measuring it. `driver` shows the stages in one function."""

"""Choosing some of a model's nodes, and cutting them out as a model of their own."""

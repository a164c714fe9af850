"""What is compiled, stored and run.

An `Entry` is one choice of inputs and outputs. Its `Program` is a graph with a `Variant` for each
kind of feed. A program reaches the compiler only through its `Context`.
"""

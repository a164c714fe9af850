"""Running models.

A `Session` opens a `CompiledModel`, from `cache` if it can. An executor binds one of its variants
to a feed's sizes, and launches it.
"""

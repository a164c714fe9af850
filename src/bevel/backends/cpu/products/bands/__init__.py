"""Chains of convolutions, computed a band of rows at a time so that their results stay in cache."""

from bevel.backends.cpu.products.bands.choice import join_chains
from bevel.backends.cpu.registry import JOINS

JOINS.append(join_chains)

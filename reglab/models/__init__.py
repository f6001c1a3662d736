"""Blocks, users' modules, and the penalty sites in them."""

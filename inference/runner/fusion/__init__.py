"""Rewrites that make a pass take fewer operations, found from the structure of any network."""

"""Installations that released versions stored, which today's code must open whole.

released/1 is from commit 9be2d2e, and released/2 from d5b720b. `save_data.py` makes the next.
"""

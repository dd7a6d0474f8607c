"""The first page, and the running totals that keep it quick."""

"""The audit log: who changed what, from what to what, when and from where.

Saving or deleting a watched model writes an entry by itself (watching.py). For anything else, call
`Entry.objects.record("drain", "worker", name)`. Neither is told who is acting: that is in origins.py.
"""

"""Runs models: jobs go in, events come out. Knows nothing of Django, HTTP or the database."""

"""Gateways and workers that share a Redis: a Celery task carries each job down, a stream its events up."""

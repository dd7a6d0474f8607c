"""The routes under /v1: DRF views that admit, and Channels consumers that stream."""

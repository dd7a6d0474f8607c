"""The gateway: a Django project that admits requests, streams replies and keeps records."""

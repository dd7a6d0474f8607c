"""The one path that every request takes: admission, dispatch, failover, streaming and its record."""

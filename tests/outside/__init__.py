"""Outside models and fallback."""

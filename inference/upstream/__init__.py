"""Outside models: a gateway's jobs, answered by another OpenAI-compatible service. No worker takes part."""

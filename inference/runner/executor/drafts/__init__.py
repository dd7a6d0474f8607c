"""The trained networks that guess tokens for a model: how they are loaded and run, and their KV."""

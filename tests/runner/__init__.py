"""The runner, on real MLX."""

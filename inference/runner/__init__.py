"""The child process that holds one model. Only this package imports MLX and the tokenizers."""

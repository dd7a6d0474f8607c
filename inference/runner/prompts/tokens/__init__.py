"""Text to tokens and back: the tokenizer, its vocabulary, and the guard against typed control tokens."""

"""Speculation: drafters guess a row's next tokens, and the speculator chooses how many are worth checking."""

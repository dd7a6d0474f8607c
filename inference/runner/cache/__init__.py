"""One sequence's KV: what can be done to it, how it is quantized, and what it takes in memory."""

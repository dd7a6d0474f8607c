"""The fleet: routing, its protocol on a real Redis, and every fault with real processes."""

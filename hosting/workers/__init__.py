"""The workers that have ever joined, and their maintenance."""

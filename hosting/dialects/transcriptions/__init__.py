"""OpenAI's transcriptions: speech to text."""

"""OpenAI's Responses API, and the Django app that keeps its conversations."""

"""Ollama's API, for the programs that speak no other."""

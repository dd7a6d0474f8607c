"""OpenAI's text Completions API, for editors and evaluation tools."""

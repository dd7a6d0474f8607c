"""Black-box checks for any OpenAI-compatible server; see README.md."""

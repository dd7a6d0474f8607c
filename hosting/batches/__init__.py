"""OpenAI's Batch API and its files. Each line of a batch goes down the path of any other request."""

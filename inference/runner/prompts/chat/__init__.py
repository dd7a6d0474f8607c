"""Turns a request's conversation into the text that the model continues."""

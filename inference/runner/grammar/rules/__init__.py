"""Writes a reply's grammar in Lark, from simplified schemas and the model's tool format."""

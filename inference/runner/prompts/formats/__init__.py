"""Chooses the tool format in which a model's replies are parsed, and checks it against the template."""

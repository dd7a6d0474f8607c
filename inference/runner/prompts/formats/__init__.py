"""The form of a reply: the tool format in which it is parsed, and the schema that it must follow."""

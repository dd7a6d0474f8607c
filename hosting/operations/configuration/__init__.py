"""The installation as a TOML file: what `russet export` writes and `russet apply` reads."""

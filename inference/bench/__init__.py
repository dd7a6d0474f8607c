"""`russet bench`: checks and times one model on this machine, through a real host and runner."""

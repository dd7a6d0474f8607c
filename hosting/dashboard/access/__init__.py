"""Getting in: roles, signing in, its throttle, and links that set a password."""

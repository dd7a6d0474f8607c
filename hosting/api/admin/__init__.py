"""`/v1/admin/`: what the dashboard manages, for programs that hold an admin key."""

"""Workers: their invitations, what is remembered of them, and their maintenance."""

"""Users and keys, as an admin manages them and as a member sees their own."""

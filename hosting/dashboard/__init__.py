"""The pages for admins and members."""

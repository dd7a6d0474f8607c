"""The models that admins have registered. Clients can name no others."""

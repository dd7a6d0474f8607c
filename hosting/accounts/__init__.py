"""Who may use the service, and how much: users, keys, browser tokens and limits."""

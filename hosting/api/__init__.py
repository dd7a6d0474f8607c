"""The route table, and the routes that belong to no dialect: models, tokens, health and docs."""

"""Single sign-on by OpenID Connect: the provider says who somebody is, and Russet what they may do."""

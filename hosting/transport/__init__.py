"""HTTP and websockets, whatever the dialect: bodies, bounds, credentials, threads and error shapes."""

"""Running the service: starting it, checking it and tidying up after it."""

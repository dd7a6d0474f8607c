"""The APIs that Russet speaks. Each is two translations: a request to a job, and events to frames."""

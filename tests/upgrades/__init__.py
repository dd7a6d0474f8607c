"""What the first release, commit 9be2d2e, left behind and still says on the wire."""

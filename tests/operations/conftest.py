from tests.administration.conftest import russet

__all__ = ["russet"]

"""Ollama's clients take a name without a tag to mean `NAME:latest`, and some add that before they send it."""

from hosting.catalog.models import Alias, ServedModel

_LATEST = ":latest"


def tagged(name: str) -> str:
    return name if ":" in name else name + _LATEST


def registered(name: str) -> str:
    """The name that Russet knows. An admin who has come from Ollama may have kept the tag in it."""
    bare = name.removesuffix(_LATEST)
    spellings = (name, bare, bare + _LATEST)
    if not name.isprintable():  # The database may refuse such text.
        return bare
    models, aliases = (
        table.objects.filter(name__in=spellings).order_by().values_list("name", flat=True)
        for table in (ServedModel, Alias)
    )
    known = set(models.union(aliases))
    return next((each for each in spellings if each in known), bare)

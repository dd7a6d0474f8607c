"""Names that people may type in any letter case."""

from typing import Any, ClassVar, Self

from django.core.exceptions import ValidationError
from django.db import models

from hosting.core.rows import is_changed


class Named(models.Model):
    name_field: ClassVar[str]

    # The name in no letter case. The database cannot work it out, since SQLite folds only ASCII.
    folded_name = models.TextField(blank=True, db_default="", default="", editable=False)

    class Meta:
        abstract = True

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.folded_name = self._name.casefold()
        if self.name_field in (kwargs.get("update_fields") or ()):
            kwargs["update_fields"] = {*kwargs["update_fields"], "folded_name"}
        super().save(*args, **kwargs)

    @classmethod
    def namesakes(cls, name: str) -> list[Self]:
        """Those with this name in any letter case."""
        if not name.isprintable():  # It is nobody's, and a database takes no NUL or lone surrogate.
            return []
        is_alike = models.Q(folded_name=name.casefold()) | models.Q(**{cls.name_field: name})
        return list(cls._default_manager.filter(is_alike).order_by())

    @classmethod
    def named(cls, name: str) -> Self | None:
        """The one of exactly this name, or else the only one that has it in another letter case."""
        found = cls.namesakes(name := name.strip())
        return found[0] if len(found) == 1 else next((each for each in found if each._name == name), None)

    def refuse_namesakes(self) -> None:
        """For `clean`, once it holds the lock on edits."""
        for other in self.namesakes(self._name) if is_changed(self, self.name_field) else ():
            if other.pk != self.pk and other._name != self._name:  # The unique column refuses an equal name.
                message = f"There is a {self._meta.model_name} {other} already."
                raise ValidationError(
                    {self.name_field: f"{message} Names must differ by more than letter case."}
                )

    @property
    def _name(self) -> str:
        return str(getattr(self, self.name_field))

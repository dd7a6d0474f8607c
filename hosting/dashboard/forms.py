"""The base of the forms that edit an object."""

import re
from functools import cached_property
from typing import Any

from django import forms
from django.core.serializers.json import DjangoJSONEncoder


class EditForm(forms.ModelForm[Any]):
    """Changes only the fields that its user changed, however long it has been open.

    It carries the values that it first showed. A field that comes back the same takes the value that is saved
    by then, so that a form cannot undo what was done meanwhile, such as deactivating its user.
    """

    shown = forms.JSONField(required=False, widget=forms.HiddenInput, encoder=DjangoJSONEncoder)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            self.initial["shown"] = {name: self[name].initial for name in self.fields if name in self.initial}

    def clean(self) -> dict[str, Any]:
        super().clean()
        self.cleaned_data |= {name: getattr(self.instance, name) for name in self._untouched}
        return self.cleaned_data

    @cached_property
    def changed_data(self) -> list[str]:
        return [name for name in super().changed_data if name not in (*self._untouched, "shown")]

    @cached_property
    def _untouched(self) -> list[str]:
        shown = self.cleaned_data.get("shown")
        if not (self.instance.pk and isinstance(shown, dict)):
            return []
        return [name for name in self.initial["shown"] if name in shown and self._is_as(name, shown[name])]

    def _is_as(self, name: str, shown: Any) -> bool:
        field = self.fields[name]
        if isinstance(shown, str):
            shown = re.sub(r"\r?\n", "\r\n", shown)  # As browsers submit it.
        try:
            return not field.has_changed(field.to_python(shown), self[name].data)
        except forms.ValidationError:
            return False

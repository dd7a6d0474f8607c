"""The bases of the forms that edit an object and its rows. They allow for changes made meanwhile."""

import re
from functools import cached_property
from typing import Any, cast

from django import forms
from django.core.serializers.json import DjangoJSONEncoder
from django.http import QueryDict
from unfold.admin import TabularInline
from unfold.forms import PaginationInlineFormSet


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
        return [name for name in self.initial["shown"] if name not in shown or self._is_as(name, shown[name])]

    def _is_as(self, name: str, shown: Any) -> bool:
        field = self.fields[name]
        if isinstance(shown, str):
            shown = re.sub(r"\r?\n", "\r\n", shown)  # As browsers submit it.
        try:
            return not field.has_changed(field.to_python(shown), self[name].data)
        except forms.ValidationError:
            return False


class RowForm(forms.ModelForm[Any]):
    """A saved row is written only if its user changed it. Django compares each field with a hidden twin."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            for name, field in self.fields.items():
                field.show_hidden_initial = not self.is_bound or self.add_initial_prefix(name) in self.data


class RowsFormSet(PaginationInlineFormSet):
    """Leaves out the rows that were deleted meanwhile. Django would refuse their ids, and show no error."""

    gone = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not self.is_bound:
            return
        saved, total = self.initial_form_count(), self.total_form_count()
        ids = {str(row.pk) for row in self.get_queryset()}
        kept = [n for n in range(total) if n >= saved or self.data.get(f"{self.prefix}-{n}-id") in ids]
        self.gone = total - len(kept)
        if self.gone:
            self.data = self._renumbered({str(old): new for new, old in enumerate(kept)})
            self.data[f"{self.prefix}-TOTAL_FORMS"] = str(len(kept))
            self.data[f"{self.prefix}-INITIAL_FORMS"] = str(saved - self.gone)
            del self.management_form

    def _renumbered(self, numbers: dict[str, int]) -> QueryDict:
        data = QueryDict(mutable=True)
        for name, values in cast(QueryDict, self.data).lists():
            if not (row := re.fullmatch(rf"((?:initial-)?{self.prefix})-(\d+)-(.+)", name)):
                data.setlist(name, values)
            elif row[2] in numbers:
                data.setlist(f"{row[1]}-{numbers[row[2]]}-{row[3]}", values)
        return data


class Rows(TabularInline):
    form = RowForm
    formset = RowsFormSet
    extra = 0
    hide_title = True

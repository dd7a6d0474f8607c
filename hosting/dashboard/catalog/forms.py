"""The form that adds or edits a model."""

from typing import Any

from django import forms
from unfold.widgets import UnfoldAdminCheckboxSelectMultipleWidget, UnfoldAdminTextInputWidget

from hosting.catalog.models import ServedModel
from hosting.catalog.models.fallbacks import FALLBACK_CAUSES
from hosting.catalog.registration import default_name
from hosting.core.editing import field_of
from hosting.dashboard.forms import EditForm
from hosting.workers.models import Worker
from inference import checkpoints


class NamesField(forms.CharField):
    """A list whose order matters, which boxes to tick could not give."""

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        return (super().to_python(self.prepare_value(value)) or "").replace(",", " ").split()


class ServedModelForm(EditForm):
    fallbacks = NamesField(
        required=False,
        widget=UnfoldAdminTextInputWidget,
        help_text=field_of(ServedModel, "fallbacks").help_text,
    )
    fallback_on = forms.MultipleChoiceField(
        required=False,
        choices=[(cause, cause) for cause in FALLBACK_CAUSES],
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
        help_text=field_of(ServedModel, "fallback_on").help_text,
    )
    workers = forms.MultipleChoiceField(
        required=False,
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
        help_text="In a fleet, tick some workers to keep it off the others.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        known = Worker.objects.filter(is_embedded=False, revoked_at=None).values_list("name", flat=True)
        workers: Any = self.fields["workers"]
        workers.choices = [(name, name) for name in dict.fromkeys([*known, *self.instance.workers])]
        if "name" in self.fields:
            self.fields["name"].required = False
            self.fields["name"].help_text += " Leave empty for the hub id, or the folder's name."

    def clean_source(self) -> str:
        if self.data.get("upstream", "").strip():
            return str(self.cleaned_data["source"])
        try:
            return checkpoints.normalise_source(self.cleaned_data["source"])
        except checkpoints.SourceError as error:
            raise forms.ValidationError(str(error)) from None

    def clean_workers(self) -> list[str]:
        """The boxes have no order, and that of a split model's workers is the order of its layers."""
        ticked = self.cleaned_data["workers"]
        return [name for name in dict.fromkeys([*self.instance.workers, *ticked]) if name in ticked]

    def clean_name(self) -> str:
        if self.instance.pk and "name" not in self.data:
            return str(self.instance.name)
        source = self.cleaned_data.get("source", "")
        name: str = self.cleaned_data["name"] or default_name(source)
        if source and not name:
            raise forms.ValidationError("Give the model a name.")
        return name

    def clean(self) -> dict[str, Any]:
        """A name that was taken from the source follows it, so that correcting a typo corrects both."""
        fields, old = super().clean(), self.instance
        if old.pk and "source" in fields and fields.get("name") == old.name == default_name(old.source):
            fields["name"] = default_name(fields["source"]) or old.name
        return fields

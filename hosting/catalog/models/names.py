"""What a model or an alias may be called."""

from django.core.validators import RegexValidator

NAME_LENGTH = 200
validate_name = RegexValidator(
    r"^\w[\w.:/@+-]*(?<!/)\Z",
    "Use letters, digits and . : / @ + - _, starting with a letter or digit and not ending with a slash.",
)
validate_alias = RegexValidator(
    r"^(\w[\w.:/@+-]*(?<!/)|(\w[\w.:/@+-]*)?\*)\Z", f"{validate_name.message} It may end in one *."
)

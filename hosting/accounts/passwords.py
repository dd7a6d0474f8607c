"""Which passwords are too easy to guess, and the tokens of the links that set one."""

import re
from typing import Any

from django.contrib.auth.password_validation import CommonPasswordValidator
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.core.exceptions import ValidationError

from hosting.accounts.models import User

# What a password needs besides a part that anyone would try.
OWN_CHARACTERS = 10
SHORTEST_TELLING_NAME = 3


class PaddedWordValidator(CommonPasswordValidator):
    """Django's own judge a password whole, so a name or a common word passes with a few digits added."""

    def validate(self, password: str, user: Any = None) -> None:
        super().validate(password, user)
        text = password.casefold()
        names = re.findall(rf"[^\W\d_]{{{SHORTEST_TELLING_NAME},}}", user.username.casefold()) if user else []
        if names and len(re.sub("|".join(names), "", text)) < min(len(text), OWN_CHARACTERS):
            raise ValidationError("This password is too similar to the username. Try a few unrelated words.")
        words = re.findall(r"[^\W\d_]+", text)
        if len(words) == 1 and words[0] in self.passwords and len(text) - len(words[0]) < OWN_CHARACTERS:
            raise ValidationError("This password is too common: a word with little added. Try a few words.")

    def get_help_text(self) -> str:
        return "Your password can’t be your name or a common password, even with digits or signs added."


class LinkTokens(PasswordResetTokenGenerator):
    """A token dies when the password is set or another link is made. Signing in does not affect it."""

    def issue(self, user: User) -> str:
        user.void_password_links()
        return self.make_token(user)

    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        return f"{user.pk} {user.password} {user.link_salt} {timestamp}"


link_tokens = LinkTokens()

"""Everything that a person has been called, which the audit log remembers even of a deleted account."""

import re
from collections.abc import Iterable
from typing import Any, Self

from hosting.accounts.models import Team, User
from hosting.audit.models import Entry
from hosting.catalog.models import ServedModel

ERASED = "[erased]"  # No user's name may hold a bracket.
IDENTIFYING_FIELDS = ("username", "email", "oidc_subject")
SHORTEST_SUBJECT = 8  # Some providers count from 1, and such a number in a text is nobody's name.


class Person:
    def __init__(self, user: User | None, ids: set[int], name: str) -> None:
        self.user, self.ids = user, ids
        had: dict[str, set[str]] = {field: {getattr(user, field, "")} for field in IDENTIFYING_FIELDS}
        had["username"].add(name)
        full_names = {user.get_full_name()} if user and user.first_name and user.last_name else set()
        for entry in Entry.objects.filter(kind="user", target_id__in=ids).iterator():
            had["username"].add(entry.target)
            for field in entry.changes.keys() & had.keys():
                had[field].update(entry.changes[field].values())

        # What has since passed to somebody else is theirs now.
        others = User.objects.exclude(pk__in=ids).values_list(*IDENTIFYING_FIELDS)
        taken = _folded(value for row in others for value in row) | {ERASED}
        self.names, self.addresses, subjects = (_folded(had[field]) - taken for field in IDENTIFYING_FIELDS)
        terms = self.names | self.addresses | _folded(full_names)
        terms |= {subject for subject in subjects if len(subject) >= SHORTEST_SUBJECT}
        self._mention, self._address = _whole_words(terms), _whole_words(self.addresses)
        things = (kind.objects.values_list("name", flat=True) for kind in (Team, ServedModel))
        terms -= _folded(name for names in things for name in names)
        self._sure_mention = _whole_words(terms)
        self._part_of_path = re.compile(rf"(?<![^\W_]){_any_of(terms)}(?![^\W_])", re.IGNORECASE)

    @classmethod
    def named(cls, name: str) -> Self | None:
        """A user, or somebody of whom only the audit log knows: deleted, or turned away by single sign-on."""
        user = User.named(name)
        name = user.username if user else name.strip()
        living = set(User.objects.values_list("pk", flat=True))
        known = Entry.objects.filter(kind="user").order_by().values_list("target", "target_id").distinct()
        former = {pk for target, pk in known if target.lower() == name.lower() and pk not in living}
        if user is None and (not former or name in ("", ERASED)):
            return None
        return cls(user, {pk for pk in (user and user.pk, *former) if pk}, name)

    def is_mentioned_in(self, text: str) -> bool:
        return bool(self._mention.search(text))

    def is_called(self, label: str) -> bool:
        """More than a mention: "Ada Smith" mentions the user `ada`, and may well be somebody else."""
        return bool(self._mention.fullmatch(label) or self._address.search(label))

    def removed_from(self, value: Any) -> Any:
        """Of a text, or of any JSON. A name that a team or a model has too is left to those."""
        if isinstance(value, dict):
            return {key: self.removed_from(each) for key, each in value.items()}
        if isinstance(value, list):
            return [*map(self.removed_from, value)]
        return self._sure_mention.sub(ERASED, value) if isinstance(value, str) else value

    def removed_from_path(self, text: str) -> str:
        """Of a file or a field, as in `before-ada.gz` or `member_limits.ada`, where any sign ends a word."""
        return self._part_of_path.sub(ERASED, text)


def _folded(texts: Iterable[str | None]) -> set[str]:
    return {text.lower() for text in texts if text}


def _any_of(terms: set[str]) -> str:
    choices = "|".join(map(re.escape, sorted(terms, key=len, reverse=True))) or "(?!)"
    return f"(?:{choices})"


def _whole_words(terms: set[str]) -> re.Pattern[str]:
    """So that erasing `ada` leaves `adam`, `ada.b` and `ada@other.example`, but finds "It is ada's."."""
    return re.compile(rf"(?<![\w.@+-]){_any_of(terms)}(?![\w@+-]|\.\w)", re.IGNORECASE)

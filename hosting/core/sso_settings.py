"""The settings of single sign-on. Lists of groups are split at commas alone, since names hold spaces."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from inference.addresses import is_loopback
from inference.environment import SettingError

TEAM_NAME = r"^\w[\w .&@+-]*(?<! )\Z"
TEAM_NAME_LENGTH = 100
GOOGLE = "https://accounts.google.com"
ANYONE = "*"


class SsoSettings(Struct, frozen=True, kw_only=True):
    """Read by gateways and commands. [Single sign-on](sso.md) explains them."""

    oidc_issuer: Annotated[
        str,
        Meta(
            pattern=r"^(https?://([\w.-]+|\[[\da-f:]+\])(:\d+)?(/[^\s?#]*)?)?$",
            max_length=255,
            description="The OpenID Connect provider, such as `https://accounts.google.com`. Unset: none.",
        ),
    ] = ""
    oidc_client_id: Annotated[str, Meta(description="What the provider calls Russet.")] = ""
    oidc_client_secret: Annotated[str, Meta(description="That client's secret.")] = ""
    oidc_name: Annotated[str, Meta(description="The provider's name, on the button.")] = "single sign-on"
    oidc_scopes: Annotated[
        tuple[str, ...], Meta(description="What to ask for. Some providers need `groups` added.")
    ] = ("openid", "email", "profile")
    oidc_allowed_domains: Annotated[
        tuple[Annotated[str, Meta(pattern=r"^(@?[\w.-]+|\*)$")], ...],
        Meta(
            description="Only verified e-mail addresses in these domains may sign in. This or the allowed "
            "groups must be set. `*`: anyone whom the provider knows."
        ),
    ] = ()
    oidc_groups_claim: Annotated[str, Meta(description="The claim that lists a person's groups.")] = "groups"
    oidc_allowed_groups: Annotated[
        str, Meta(description="Only people in one of these groups may sign in, comma-separated.")
    ] = ""
    oidc_admin_groups: Annotated[
        str,
        Meta(description="People in these groups are admins, and others not. Unset: roles are left alone."),
    ] = ""
    oidc_teams: Annotated[
        str, Meta(description="`GROUP=TEAM` pairs, comma-separated. `GROUP` alone is the team of that name.")
    ] = ""
    oidc_recheck_seconds: Annotated[
        float,
        Meta(ge=1, le=3600, description="How often the provider is asked whether each person may stay."),
    ] = 900
    oidc_key_days: Annotated[
        int,
        Meta(
            ge=0,
            le=36_500,
            description="A person's keys stop this many days after the provider last vouched for them, if "
            "it gave them no refresh token. 0: never.",
        ),
    ] = 30
    oidc_passwords: Annotated[
        bool, Meta(description="`false` switches passwords off, but for those of `russet password`.")
    ] = True

    def __post_init__(self) -> None:
        needed = {
            "ISSUER": self.issuer,
            "CLIENT_ID": self.oidc_client_id,
            "CLIENT_SECRET": self.oidc_client_secret,
        }
        missing = [f"RUSSET_OIDC_{name}" for name, value in needed.items() if not value]
        if missing and (any(needed.values()) or not self.oidc_passwords):
            raise SettingError(f"Single sign-on also needs {' and '.join(missing)}.")
        if self.issuer.startswith("http:") and not is_loopback(urlsplit(self.issuer).hostname):
            raise SettingError("RUSSET_OIDC_ISSUER must start with https://, unless it is on this machine.")
        if self.issuer and not (self.oidc_allowed_domains or _names(self.oidc_allowed_groups)):
            raise SettingError(
                "Say who may sign in: set RUSSET_OIDC_ALLOWED_DOMAINS or RUSSET_OIDC_ALLOWED_GROUPS. "
                "`*` in either lets in anyone whom the provider knows."
            )
        for team in self.groups_by_team:
            if not re.match(TEAM_NAME, team) or len(team) > TEAM_NAME_LENGTH:
                raise SettingError(f"RUSSET_OIDC_TEAMS: {team!r} cannot be a team's name. Write GROUP=TEAM.")

    @property
    def issuer(self) -> str:
        """Without the endings that are often copied with it."""
        return self.oidc_issuer.rstrip("/").removesuffix("/.well-known/openid-configuration")

    @property
    def is_google(self) -> bool:
        return self.issuer == GOOGLE

    @property
    def allowed_domains(self) -> list[str]:
        """Empty if any will do, as are the allowed groups."""
        domains = [domain.removeprefix("@").lower() for domain in self.oidc_allowed_domains]
        return [] if ANYONE in domains else domains

    @property
    def allowed_groups(self) -> list[str]:
        groups = _names(self.oidc_allowed_groups)
        return [] if ANYONE in groups else groups

    @property
    def admin_groups(self) -> list[str]:
        return _names(self.oidc_admin_groups)

    @property
    def groups_by_team(self) -> dict[str, list[str]]:
        spellings: dict[str, str] = {}  # A team's name is the same in any letter case.
        teams: dict[str, list[str]] = {}
        for pair in _names(self.oidc_teams):
            group, _, team = map(str.strip, pair.rpartition("="))
            teams.setdefault(spellings.setdefault(team.casefold(), team), []).append(group or team)
        return teams


def _names(text: str) -> list[str]:
    return [name for part in text.split(",") if (name := part.strip())]

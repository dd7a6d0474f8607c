"""Users, teams and API keys. All carry limits, and a request must pass every set that applies to it.

The rules are here, so that whatever calls `full_clean` and `save` shares them: pages, commands and programs.
"""

from hosting.accounts.models import cache_endings  # noqa: F401 (it connects its signals)
from hosting.accounts.models.caches import EndedCache
from hosting.accounts.models.keys import DISPLAY_LENGTH, KEY_PREFIX, ApiKey
from hosting.accounts.models.limits import LIMIT_FIELDS, Limited, rename_allowed_model
from hosting.accounts.models.refresh_tokens import RefreshToken
from hosting.accounts.models.teams import Membership, Team
from hosting.accounts.models.users import User

__all__ = [
    "DISPLAY_LENGTH",
    "KEY_PREFIX",
    "LIMIT_FIELDS",
    "ApiKey",
    "EndedCache",
    "Limited",
    "Membership",
    "RefreshToken",
    "Team",
    "User",
    "rename_allowed_model",
]

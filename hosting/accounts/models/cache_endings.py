"""When a cache ends. These are signals, since a deletion that cascades calls no row's `delete`."""

from django.db.models.signals import post_save, pre_delete
from django.dispatch import receiver

from hosting.accounts.models.caches import CacheHolder
from hosting.accounts.models.keys import ApiKey
from hosting.accounts.models.teams import Membership, Team
from hosting.accounts.models.users import User


@receiver(pre_delete, sender=User)
@receiver(pre_delete, sender=ApiKey)
@receiver(pre_delete, sender=Team)
def _with_its_holder(instance: CacheHolder, **_: object) -> None:
    instance.end_cache()


@receiver(pre_delete, sender=Membership)
def _when_a_member_leaves(instance: Membership, **_: object) -> None:
    """So a team's cache never holds a former member's text, and erasing a person need not look for any."""
    Team(pk=instance.team_id).end_cache()


@receiver(post_save, sender=Team)
def _when_sharing_stops(instance: Team, created: bool, **_: object) -> None:
    if not (created or instance.shared_cache):
        instance.end_cache()


@receiver(post_save, sender=ApiKey)
def _when_a_key_is_revoked(instance: ApiKey, **_: object) -> None:
    if instance.revoked_at:
        instance.end_cache()

"""The secrets under which workers encrypt cached conversations, and the list of caches that have ended.

A user, a service key and a team each hold one secret, which is made on first use and is in no backup. Ending
a cache destroys its secret, so that nobody can read its files again, wherever they are. The next use starts a
cache of another name. Hosts are told the names that have ended, and delete what they have of those.
"""

import hashlib
import secrets
from datetime import timedelta
from typing import Any

from django.db import models, transaction
from django.utils import timezone
from django.utils.crypto import salted_hmac

from inference.cache_folder import HOLDER_LENGTH, MAX_AGE_SECONDS
from inference.jobs import PrefixScope

# A host that is away for longer finds that the files have expired by themselves.
ANNOUNCED_FOR = timedelta(seconds=2 * MAX_AGE_SECONDS)


class CacheSecretField(models.CharField):
    def pre_save(self, model_instance: models.Model, add: bool) -> Any:
        """Saving an instance that was read earlier must not bring a destroyed secret back."""
        return "" if add else models.F(self.attname)


class EndedCache(models.Model):
    name = models.CharField(primary_key=True, max_length=HOLDER_LENGTH)
    ended_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.name

    @classmethod
    def announced(cls) -> tuple[str, ...]:
        recent = cls.objects.filter(ended_at__gt=timezone.now() - ANNOUNCED_FOR)
        return tuple(recent.order_by("name").values_list("name", flat=True))


class CacheHolder(models.Model):
    cache_secret = CacheSecretField(max_length=64, blank=True, db_default="", default="", editable=False)

    class Meta:
        abstract = True

    def prefix_scope(self, model: str, subject: str = "") -> PrefixScope:
        """Each model has a key of its own, so a worker can open only what it serves. A first use queries.

        It goes by the model's name, as invitations do. Two models with one source may have other workers.
        """
        if not self.cache_secret:
            fresh = secrets.token_hex(32)
            self._own_row().filter(cache_secret="").update(cache_secret=fresh)
            self.cache_secret = self._saved_secret() or fresh  # Another request may have been first.
        key = salted_hmac("russet.cache-key", repr([self.cache_secret, model, subject]), algorithm="sha256")
        return PrefixScope(_name_of(self.cache_secret), key.digest())

    @transaction.atomic
    def end_cache(self) -> None:
        if secret := self._saved_secret():
            self._own_row().filter(cache_secret=secret).update(cache_secret="")
            EndedCache.objects.filter(ended_at__lte=timezone.now() - ANNOUNCED_FOR).delete()
            EndedCache.objects.get_or_create(name=_name_of(secret))
        self.cache_secret = ""

    def _own_row(self) -> "models.QuerySet[Any]":
        return type(self)._default_manager.filter(pk=self.pk)

    def _saved_secret(self) -> str | None:
        return self._own_row().values_list("cache_secret", flat=True).first()


def _name_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()[:HOLDER_LENGTH]

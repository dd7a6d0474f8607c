"""The places that RUSSET_ALERT_URLS names. Apprise is slow to import, so that waits until there is one."""

import asyncio
import contextlib
import functools
import logging
import re
import threading
from concurrent.futures import Future
from urllib.parse import unquote

from django.utils.crypto import salted_hmac

from hosting.alerts.models import Notice
from hosting.core.environment import gateway_settings
from inference.environment import SettingError

# Apprise's own 4 s would take a slow receiver for a failed one, which would then hear everything twice.
ANSWER_SECONDS = 50
SEND_SECONDS = 60

# Chat services find mentions and disguised links even in plain text.
_SLACK_MARKUP = re.compile(r"<(?=[!@#]|\w+:)")
_MENTION_OR_LINK = re.compile(r"(?<!\w)@(?=\w)|\](?=\()")
_URL_PART = re.compile(r"[^/:@?&=,#]{4,}")  # A shorter one could be taken for a status code.


class Receiver:
    def __init__(self, url: str, number: int) -> None:
        import apprise

        logging.getLogger("apprise").propagate = False  # It would quote URLs, which are credentials.
        # With a timeout of its own it would send from a pool of threads, for which an exit waits.
        asset = apprise.AppriseAsset(async_mode=False, service_timeout=0)
        if not (service := apprise.Apprise.instantiate(url, asset=asset)):
            raise SettingError(
                f"URL number {number} in RUSSET_ALERT_URLS is not one that Apprise takes. Write it like "
                "slack://A/B/C, mailtos://USER:PASSWORD@example.com or jsons://example.com/hook."
            )
        if "rto=" not in url:
            service.socket_read_timeout = ANSWER_SECONDS
        self.id = salted_hmac("alert receiver", url, algorithm="sha256").hexdigest()
        self.name = f"{number}. {service.service_name}"
        self._apprise = apprise.Apprise(service, asset=asset)
        parts = _URL_PART.findall(url.partition("://")[2])
        self._secrets = sorted({*parts, *map(unquote, parts)}, key=len, reverse=True)

    async def send(self, notice: Notice) -> str:
        """Why it failed, or nothing. It runs on a thread that a gateway's exit does not wait for."""
        future: Future[str] = Future()

        def on_thread() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._send(notice))
                except Exception as error:
                    future.set_result(f"Apprise raised {type(error).__name__}.")

        threading.Thread(target=on_thread, name="alert", daemon=True).start()
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.wrap_future(future), SEND_SECONDS)
        return f"It did not answer within {SEND_SECONDS} s."

    def _send(self, notice: Notice) -> str:
        warnings: list[str] = []
        result = self._apprise.notify(
            _inert(notice.body),
            _inert(notice.title),
            notice.type,
            body_format="text",
            log_callback=lambda entry, _: warnings.append(entry.message),
            log_level=logging.WARNING,
        )
        if result:
            return ""
        return self._masked(warnings[0]) if warnings else "It did not take the message."

    def _masked(self, warning: str) -> str:
        """Some services' warnings quote a token or a topic, which would reach the log and the Overview."""
        for secret in self._secrets:
            warning = warning.replace(secret, "…")
        return warning


@functools.cache
def receivers() -> tuple[Receiver, ...]:
    """Raises SettingError."""
    if not gateway_settings.alert_urls:
        return ()
    urls = re.split(r"[\s,]+(?=\w+://)", gateway_settings.alert_urls.strip(","))  # A URL may hold commas.
    return tuple(Receiver(url, number) for number, url in enumerate(dict.fromkeys(urls), 1))


def _inert(text: str) -> str:
    return _MENTION_OR_LINK.sub("\\g<0>\N{ZERO WIDTH SPACE}", _SLACK_MARKUP.sub("‹", text))

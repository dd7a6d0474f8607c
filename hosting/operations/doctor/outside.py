"""Checks each outside model's key and address, by asking the service for its list of models."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
from django.conf import settings

from hosting.catalog.models import ServedModel
from hosting.operations.doctor.findings import Finding
from inference.upstream.backend import authorization
from inference.upstream.service import Service, ServiceError, without_key

PATIENCE_SECONDS = 5


def check_outside(models: Sequence[ServedModel]) -> Iterator[Finding]:
    with ThreadPoolExecutor() as threads:
        yield from threads.map(_check, models)


def _check(model: ServedModel) -> Finding:
    subject, url, key = f"model {model}", f"{model.upstream}/models", ""
    try:
        key = Service(model.upstream, model.key_env).read_key([settings.SECRET_KEY])
        response = httpx2.get(
            url, headers=authorization(key), timeout=PATIENCE_SECONDS, follow_redirects=False
        )
    except ServiceError as error:
        return Finding("FAIL", subject, str(error))
    except httpx2.ConnectError as error:
        return Finding("FAIL", subject, f"Cannot reach {model.upstream}: {without_key(str(error), key)}")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        return Finding("FAIL", subject, f"{model.upstream} does not answer ({type(error).__name__}).")
    status = response.status_code
    if status in (401, 403):
        cure = f"Check the key in {model.key_env}." if key else "Name its key's variable with --key-env."
        return Finding("FAIL", subject, f"{model.upstream} answers {status}. {cure}")
    if 300 <= status < 400:
        return Finding(
            "FAIL", subject, f"{url} redirects, which Russet never follows. Give the final address."
        )
    with suppress(ValueError, LookupError, TypeError):
        if model.source in [each["id"] for each in response.json()["data"]]:
            return Finding("ok", subject, f"An outside model: {model.source} at {model.upstream}.")
        return Finding("warn", subject, f"{url} does not list {model.source}. Check its spelling.")
    return Finding("warn", subject, f"{url} answers {status}, with no list of models. Check the address.")

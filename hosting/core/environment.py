"""The gateway's settings, each read from a RUSSET_* variable. The descriptions become docs/settings.md."""

import ipaddress
from typing import Annotated, Literal

from msgspec import Meta, Struct

from hosting.core.sso_settings import SsoSettings
from inference.environment import SettingError, read_settings
from inference.settings import FleetSettings, HostSettings


class GatewaySettings(Struct, frozen=True, kw_only=True):
    """Read by `russet serve` and the other commands that use the database."""

    home: Annotated[
        str,
        Meta(
            description="The data folder: the secret key, the SQLite database and the disk cache. "
            "Workers read it too, for their own cache."
        ),
    ] = "~/.russet"
    database_url: Annotated[
        str,
        Meta(description="Such as `postgres://USER:PASSWORD@host/russet`. Unset: SQLite in the data folder."),
    ] = ""
    secret_key: Annotated[
        str,
        Meta(
            description="Signs sessions and browser tokens, so all gateways need the same. "
            "Unset: made once and kept in the data folder."
        ),
    ] = ""
    public_url: Annotated[
        str,
        Meta(
            pattern=r"^(https?://[^/\s]+/?)?$",
            description="The address of the proxy in front, such as `https://llm.example.com`. Its "
            "X-Forwarded headers are then trusted, and with `https` cookies are secure and HSTS is on.",
        ),
    ] = ""
    proxy_addresses: Annotated[
        tuple[str, ...],
        Meta(description="Addresses or networks of that proxy, from which X-Forwarded-For is believed."),
    ] = ("127.0.0.1", "::1")
    allowed_hosts: Annotated[
        tuple[str, ...],
        Meta(description="Host names that the gateway answers to, comma-separated. Unset: any."),
    ] = ()
    cors_origins: Annotated[
        tuple[Annotated[str, Meta(pattern=r"^(\*|[\w+.-]+://[^/\s]+/?)$")], ...],
        Meta(description="Origins such as `https://app.example.com` whose pages may call the API, or `*`."),
    ] = ()
    max_body_mb: Annotated[
        int, Meta(ge=1, description="Largest request body or websocket frame, in MiB.")
    ] = 32
    max_requests_per_user: Annotated[
        int,
        Meta(
            ge=1,
            description="Requests that one user may have open on a gateway, "
            "and one browser subject a quarter of that. More get a 429.",
        ),
    ] = 1024
    keep_alive_seconds: Annotated[
        float, Meta(gt=0, description="A stream that has been silent for this long gets a keep-alive.")
    ] = 10
    stalled_client_seconds: Annotated[
        float,
        Meta(
            gt=0,
            description="A client that for this long sends no whole header, none of its body, "
            "or reads nothing of its reply, is dropped.",
        ),
    ] = 30
    failover_seconds: Annotated[
        float, Meta(ge=0, description="How long a reply that has lost its worker waits for another.")
    ] = 20
    upstream_seconds: Annotated[
        float, Meta(gt=0, description="How long an outside model's service may be silent during a request.")
    ] = 300
    record_days: Annotated[
        float,
        Meta(gt=0, le=36_500, description="Days for which request records are kept. Usage totals stay."),
    ] = 90
    currency: Annotated[
        str,
        Meta(
            min_length=1,
            max_length=10,
            description="Names the unit of prices and budgets. It converts nothing.",
        ),
    ] = "USD"
    excerpt_days: Annotated[
        float,
        Meta(ge=0, le=36_500, description="Days for which a parser failure keeps raw output. 0 stores none."),
    ] = 14
    excerpts_despite_store: Annotated[
        bool, Meta(description="Keeps that output for requests with `store: false` too.")
    ] = False
    response_days: Annotated[
        float,
        Meta(
            ge=0,
            le=36500,
            description="Days for which the Responses API keeps whole conversations. 0 stores none, and "
            "deletes those that are stored.",
        ),
    ] = 30
    response_quota_mb: Annotated[
        int, Meta(ge=1, description="MiB of stored responses that one user may keep.")
    ] = 4096
    file_days: Annotated[
        float, Meta(gt=0, le=36_500, description="Days for which batches, their input and results are kept.")
    ] = 30
    file_quota_mb: Annotated[
        int, Meta(ge=1, description="MiB of batches' input and results that one user may keep.")
    ] = 4096
    audit_days: Annotated[
        float, Meta(ge=0, le=36_500, description="Days for which the audit log is kept. 0 keeps it for good.")
    ] = 0
    alert_urls: Annotated[
        str,
        Meta(
            description="Where alerts go: Apprise URLs, such as `slack://…` or `mailtos://…`, with spaces "
            "between them. Unset: only to the Overview and the log."
        ),
    ] = ""
    alert_seconds: Annotated[
        float,
        Meta(
            ge=1,
            le=86_400,
            description="How long a worker is away before its alert, and a cause before its alert clears.",
        ),
    ] = 15
    alert_window_seconds: Annotated[
        float,
        Meta(ge=1, le=86_400, description="The time over which errors and parser failures are counted."),
    ] = 600
    alert_failure_percent: Annotated[
        float, Meta(gt=0, le=100, description="The share of a model's requests that raises their alerts.")
    ] = 10
    alert_disk_percent: Annotated[
        float, Meta(gt=0, le=100, description="How full a disk must be to raise an alert.")
    ] = 90
    metrics_token: Annotated[
        str, Meta(description="The bearer token that opens `/metrics`. Unset: only signed-in admins may.")
    ] = ""
    time_zone: Annotated[
        str, Meta(description="For pages, templates' dates, and the day and month of a budget.")
    ] = "UTC"
    log_level: Annotated[
        Literal["DEBUG", "INFO", "WARNING", "ERROR"], Meta(description="`INFO` logs one line a request.")
    ] = "INFO"
    debug: Annotated[bool, Meta(description="Django's debug pages. Only on loopback, with no proxy.")] = False

    def __post_init__(self) -> None:
        if self.debug and self.public_url:
            raise SettingError("RUSSET_DEBUG would show Russet's internals to every visitor. Unset it.")
        for address in self.proxy_addresses:
            try:
                if address != "*":
                    ipaddress.ip_network(address)
            except ValueError as error:  # Otherwise it would quietly match nobody.
                raise SettingError(f"RUSSET_PROXY_ADDRESSES takes addresses and networks: {error}.") from None


gateway_settings = read_settings(GatewaySettings)
sso_settings = read_settings(SsoSettings)
fleet_settings = read_settings(FleetSettings)
host_settings = read_settings(HostSettings)

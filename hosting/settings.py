"""Django's settings, derived from the environment (hosting/core/environment.py)."""

from typing import Any
from zoneinfo import ZoneInfo

import dj_database_url
import django_stubs_ext

from hosting.core.environment import gateway_settings as environment
from hosting.core.home import prepare_home, private_file, stored_secret_key
from hosting.dashboard.settings import *  # noqa: F403
from hosting.dashboard.settings import DASHBOARD_APPS, DASHBOARD_MIDDLEWARE
from inference.environment import SettingError

django_stubs_ext.monkeypatch()

HOME = prepare_home(environment.home)
SECRET_KEY = environment.secret_key or stored_secret_key(HOME)
DEBUG = environment.debug

INSTALLED_APPS = [
    "hosting.operations",
    *DASHBOARD_APPS,
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "auditlog",
    "corsheaders",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "hosting.accounts",
    "hosting.catalog",
    "hosting.records",
    "hosting.audit",
    "hosting.workers",
    "hosting.alerts",
    "hosting.dialects.responses",
    "hosting.batches",
]
# The pages use these. API requests skip them: see hosting/transport/http.py.
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "hosting.audit.origins.middleware",
    *DASHBOARD_MIDDLEWARE,
]
ROOT_URLCONF = "hosting.urls"
ASGI_APPLICATION = "hosting.asgi.application"
AUTH_USER_MODEL = "accounts.User"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = environment.time_zone
USE_I18N = False
try:
    ZoneInfo(TIME_ZONE)
except (LookupError, OSError, ValueError):
    raise SettingError("RUSSET_TIME_ZONE is not a known zone. Use a name such as Europe/Paris.") from None


def _database() -> dict[str, Any]:
    try:
        database: dict[str, Any] = (
            dict(dj_database_url.parse(environment.database_url))
            if environment.database_url
            else {"ENGINE": "django.db.backends.sqlite3", "NAME": private_file(HOME / "russet.sqlite3")}
        )
    except ValueError:
        raise SettingError(
            "RUSSET_DATABASE_URL is not valid. Write it as postgres://USER:PASSWORD@HOST:PORT/NAME, "
            "with special characters percent-encoded."
        ) from None
    if database["ENGINE"].endswith("sqlite3"):
        # IMMEDIATE makes writers queue, where a deferred transaction would fail to upgrade its lock.
        options = {
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
            # Without the limit, the log would keep the size of the largest transaction that it ever held.
            "init_command": "PRAGMA synchronous=NORMAL; PRAGMA journal_size_limit=4194304",
        }
    else:
        # macOS has no tcp_user_timeout, and by default probes a silent connection only after two hours.
        keepalives = {"keepalives": 1, "keepalives_idle": 5, "keepalives_interval": 2, "keepalives_count": 3}
        options = {"connect_timeout": 5, "tcp_user_timeout": 10_000, **keepalives}
    return database | {"OPTIONS": options | database.get("OPTIONS", {})}


DATABASES = {"default": _database()}

# django-auditlog finds the differences, and Russet's own model keeps them, so the library needs no table.
AUDITLOG_LOGENTRY_MODEL = "audit.Entry"
AUDITLOG_STORE_JSON_CHANGES = AUDITLOG_USE_FK_STRING_REPRESENTATION = AUDITLOG_DISABLE_ON_RAW_SAVE = True
MIGRATION_MODULES = {"auditlog": None}

# Served straight from the installed packages, so that there is no collectstatic step.
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True

# Any name is safe by default: no link is mailed, and every page and route needs a credential.
ALLOWED_HOSTS = list(environment.allowed_hosts) or ["*"]
PUBLIC_URL = environment.public_url.rstrip("/")
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL] if PUBLIC_URL else []
# Cookies ignore ports, so the default names would collide with other Django sites on the machine.
SESSION_COOKIE_NAME = "russet_session"
if PUBLIC_URL.startswith("https:"):
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_REDIRECT_EXEMPT = [r"^metrics$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

CORS_ALLOW_ALL_ORIGINS = "*" in environment.cors_origins
CORS_ALLOWED_ORIGINS = [origin.rstrip("/") for origin in environment.cors_origins if origin != "*"]
CORS_ALLOW_HEADERS = ["authorization", "*"]  # The wildcard does not cover `authorization`.
CORS_EXPOSE_HEADERS = ["*"]

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["hosting.accounts.authentication.BearerAuthentication"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.JSONParser"],
    "DEFAULT_SCHEMA_CLASS": "hosting.api.openapi.ShapesSchema",
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Russet",
    "DESCRIPTION": "OpenAI's and Anthropic's APIs over a team's own models. `/v1/chat/completions` and "
    "`/v1/responses` are websockets too. Unknown fields are ignored, and null is the same as absent.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/v1",
    "SORT_OPERATIONS": False,
    "POSTPROCESSING_HOOKS": [],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},  # Or it calls swagger.io.
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"line": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "line"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        "hosting": {"level": environment.log_level},
        "inference": {"level": environment.log_level},
    },
}

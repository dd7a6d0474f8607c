"""The Django settings that only the pages need."""

from django.templatetags.static import static

# The dashboard comes first, so that its templates take the place of Unfold's.
DASHBOARD_APPS = ["hosting.dashboard", "unfold.apps.BasicAppConfig", "hosting.dashboard.apps.SiteConfig"]
DASHBOARD_MIDDLEWARE = [
    "hosting.dashboard.middleware.refuse_nul",
    "hosting.dashboard.middleware.mask_searched_keys",
    "hosting.dashboard.middleware.viewers_zone",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
            "builtins": ["django.templatetags.static", "hosting.dashboard.formats"],
        },
    }
]

LOGIN_URL = LOGOUT_REDIRECT_URL = "admin:login"
LOGIN_REDIRECT_URL = "home"
CSRF_COOKIE_NAME = "russet_csrf"
CSRF_FAILURE_VIEW = "hosting.dashboard.access.stale_forms.stale_form"
PASSWORD_RESET_TIMEOUT = 3 * 24 * 3600

_VALIDATION = "django.contrib.auth.password_validation"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"{_VALIDATION}.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": f"{_VALIDATION}.UserAttributeSimilarityValidator"},
    {"NAME": "hosting.accounts.passwords.PaddedWordValidator"},
    {"NAME": f"{_VALIDATION}.NumericPasswordValidator"},
]


def _palette(colours: str) -> dict[str, str]:
    weights = ("50", "100", "200", "300", "400", "500", "600", "700", "800", "900", "950")
    return dict(zip(weights, colours.split(), strict=True))


UNFOLD = {
    "SITE_TITLE": "Russet",
    "SITE_HEADER": "Russet",
    "SITE_URL": None,
    "SITE_ICON": lambda request: static("dashboard/icon.svg"),
    "SITE_FAVICONS": [{"rel": "icon", "href": lambda request: static("dashboard/icon.svg")}],
    "STYLES": [
        lambda request: static("dashboard/dashboard.css"),
        lambda request: static("dashboard/frame.css"),
    ],
    "SCRIPTS": [
        lambda request: static("dashboard/focus.js"),
        lambda request: static("dashboard/once.js"),
        lambda request: static("dashboard/search.js"),
        lambda request: static("dashboard/zone.js"),
    ],
    "SIDEBAR": {"navigation": "hosting.dashboard.navigation.sidebar"},
    "COLORS": {
        "base": _palette(
            "#fafaf9 #f5f5f4 #e7e5e4 #d6d3d1 #a8a29e #78716c #57534e #44403c #292524 #1c1917 #0c0a09"
        ),
        "primary": _palette(
            "#fdf5f0 #fbe8dc #f6cdb5 #efab86 #e68a5c #d96f3c #b5501f #96411b #79361b #632f19 #36160a"
        ),
    },
}

"""Short ways to open pages with Django's test client, and to read them."""

import html
import re

from django.test import Client

PASSWORD = "a long enough password"
LOGIN = "/admin/login/"
REQUESTS = "/admin/records/request/"
FAILURES = "/admin/records/parserfailure/"
MODELS = "/admin/catalog/servedmodel/"
USERS = "/admin/accounts/user/"
KEYS = "/admin/accounts/apikey/"


def signed_in(user):
    client = Client()
    client.force_login(user)
    return client


def words(response):
    """The page's text, without tags and with single spaces."""
    assert response.status_code == 200
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def secret_on(response):
    """The key or link that a page shows once."""
    assert "no-store" in response["Cache-Control"]
    return re.search(r'id="secret">([^<]+)<', response.text)[1]

"""An OpenID Connect provider on loopback, in this process."""

import threading
from contextlib import contextmanager

import httpx
import oidc_provider_mock
import pytest
from werkzeug.serving import make_server

from tests.support.deployment import LOOPBACK


class Provider:
    def __init__(self, url, http):
        self.url, self.http = url, http

    def settings(self, redirect_uri):
        """Those of a new client, whose secret and address the provider checks."""
        client = self.http.post("/oauth2/clients", json={"redirect_uris": [redirect_uri]}).json()
        credentials = {f"oidc_{name}": client[name] for name in ("client_id", "client_secret")}
        return {"oidc_issuer": self.url, **credentials}

    def set_person(self, subject, **claims):
        usual = {"email": f"{subject}@example.com", "email_verified": True}
        self.http.put(f"/users/{subject}", json=usual | claims).raise_for_status()

    def answer(self, address, **form):
        """Submits its sign-in form, and gives the address to which it sends the browser."""
        return self.http.post(address, data=form).headers["location"]


@contextmanager
def running_provider():
    app = oidc_provider_mock.app(require_client_registration=True, require_nonce=True)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    with pytest.MonkeyPatch.context() as patch, httpx.Client(base_url=url, timeout=60, **LOOPBACK) as http:
        patch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")  # The provider's own switch for plain HTTP.
        patch.setenv("no_proxy", "127.0.0.1")
        try:
            yield Provider(url, http)
        finally:
            server.shutdown()
            server.server_close()

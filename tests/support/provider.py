"""An OpenID Connect provider on loopback, in this process."""

import json
import threading
from contextlib import contextmanager

import httpx
import oidc_provider_mock
import pytest
from flask import request
from werkzeug.serving import make_server

from tests.support.deployment import LOOPBACK


class Provider:
    def __init__(self, url, http, app):
        self.url, self.http = url, http
        # By path, functions that stand in for a real provider's ways. The first kind may answer a request in
        # the provider's place, and the second returns a changed copy of its JSON.
        self.guards, self.edits = {}, {}
        app.before_request(lambda: self.guards.get(request.path, lambda _: None)(request))
        app.after_request(self._edit)

    def _edit(self, response):
        if (edit := self.edits.get(request.path)) and response.status_code == 200:
            response.data = json.dumps(edit(response.json))
        return response

    def settings(self, redirect_uri):
        """Those of a new client, whose secret and address the provider checks."""
        client = self.http.post("/oauth2/clients", json={"redirect_uris": [redirect_uri]}).json()
        credentials = {f"oidc_{name}": client[name] for name in ("client_id", "client_secret")}
        return {"oidc_issuer": self.url, "oidc_allowed_groups": "*", **credentials}

    def set_person(self, subject, **claims):
        usual = {"email": f"{subject}@example.com", "email_verified": True}
        self.http.put(f"/users/{subject}", json=usual | claims).raise_for_status()

    def remove_person(self, subject):
        self.http.post(f"/users/{subject}/revoke-tokens").raise_for_status()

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
            yield Provider(url, http, app)
        finally:
            server.shutdown()
            server.server_close()

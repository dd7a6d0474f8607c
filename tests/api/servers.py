"""Which shared deployment a test of the API runs on: the embedded one, unless a mark below says otherwise."""

import pytest

# For what crosses Redis, or what a worker has a part in.
both_backends = pytest.mark.parametrize("site", ["embedded", "fleet"], indirect=True)
# For what depends on the ASGI server: framing, disconnects, handshakes and the start of the gateway.
both_servers = pytest.mark.parametrize("site", ["embedded", "daphne"], indirect=True)
everywhere = pytest.mark.parametrize("site", ["embedded", "fleet", "daphne"], indirect=True)


@pytest.fixture
def site(request, site_in):
    return site_in(getattr(request, "param", "embedded"))

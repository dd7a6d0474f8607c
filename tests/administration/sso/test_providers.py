"""What real providers are documented to do, each played by the mock, and what none may get away with."""

import time
from urllib.parse import parse_qs, urlsplit

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from django.test import Client

from hosting.accounts.models import User
from hosting.core.environment import sso_settings
from tests.administration.sso.conftest import METADATA, TOKEN, an_hour_passes, configure, user_of


def asked_for():
    return {name: value for name, [value] in parse_qs(urlsplit(Client().get("/sso/").url).query).items()}


@pytest.fixture
def alter_id_token(provider):
    """The provider's ID tokens get these claims, and are signed again with a key that it then publishes."""
    key = ec.generate_private_key(ec.SECP256R1())
    published = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "ours"}

    def alter(changes, signer=key, algorithm="ES256"):
        def edit(tokens):
            if "id_token" in tokens:
                alter.claims = jwt.decode(tokens["id_token"], options={"verify_signature": False})
            claims = {name: value for name, value in (alter.claims | changes).items() if value is not None}
            claims.pop("at_hash", None)
            return tokens | {"id_token": jwt.encode(claims, signer, algorithm, {"kid": "ours"})}

        provider.edits[TOKEN] = edit
        provider.edits["/jwks"] = lambda keys: {"keys": [*keys["keys"], published]}

    return alter


def test_a_clock_may_be_a_little_fast(sign_on, alter_id_token):
    alter_id_token({"iat": int(time.time()) + 30})
    assert user_of(sign_on("s1")).is_authenticated


@pytest.mark.parametrize(
    "fault",
    [
        {"iss": "https://other.example"},
        {"aud": "another client"},
        {"azp": "another client"},
        {"exp": 1},
        {"exp": None},
        {"nonce": "another"},
        {"nonce": None},
        {"sub": "s2"},
    ],
    ids=str,
)
def test_an_id_token_is_checked_in_full(sign_on, alter_id_token, fault):
    alter_id_token(fault)
    response = sign_on("s1")
    assert (response.status_code, user_of(response).is_anonymous) == (502, True)


def test_a_token_that_we_only_asked_for_is_not_meant_for_us(sign_on, alter_id_token):
    alter_id_token({"aud": "another client", "azp": sso_settings.oidc_client_id})
    assert sign_on("s1").status_code == 502


@pytest.mark.parametrize("algorithm", ["ES256", "HS256", "none"])
def test_only_a_published_key_signs(sign_on, provider, alter_id_token, algorithm):
    provider.edits[METADATA] = lambda said: said | {"id_token_signing_alg_values_supported": [algorithm]}
    signers = {"ES256": ec.generate_private_key(ec.SECP256R1()), "HS256": "a secret" * 4, "none": None}
    alter_id_token({}, signers[algorithm], algorithm)
    assert sign_on("s1").status_code == 502


def test_okta_gets_one_set_of_credentials_and_is_asked_for_offline_access(sign_on, provider):
    seen = []
    provider.guards[TOKEN] = lambda sent: seen.append((sent.authorization.type, "client_id" in sent.form))
    assert asked_for()["scope"] == "openid email profile"
    provider.edits[METADATA] = lambda said: said | {"scopes_supported": ["openid", "offline_access"]}
    assert asked_for()["scope"] == "openid email profile offline_access"
    assert user_of(sign_on("s1")).is_authenticated
    an_hour_passes()
    assert seen == [("basic", False)] * 2


@pytest.mark.parametrize(
    ("method", "expected"),
    [("client_secret_basic", ("a%2Bb~%25", None)), ("client_secret_post", (None, "a+b~%"))],
)
def test_the_secret_travels_in_the_way_that_the_provider_takes(sign_on, provider, method, expected):
    seen = []
    configure(oidc_client_secret="a+b~%")
    provider.edits[METADATA] = lambda said: said | {"token_endpoint_auth_methods_supported": [method]}
    provider.guards[TOKEN] = lambda sent: seen.append(
        (sent.authorization and sent.authorization.password, sent.form.get("client_secret"))
    )
    sign_on("s1")
    assert seen == [expected]


@pytest.mark.parametrize(
    ("setting", "group", "matches"),
    [
        ("Platform Team", "/Platform Team", True),
        ("/Platform Team", "/Platform Team", True),
        ("eng/ai", "/eng/ai", True),
        ("Platform Team", "/guests/Platform Team", False),
    ],
)
def test_keycloak_sends_groups_as_paths(sign_on, cast, setting, group, matches):
    configure(
        oidc_allowed_groups=f"{setting}, all", oidc_admin_groups=setting, oidc_teams=f"{setting}=research"
    )
    user = user_of(sign_on("s1", groups=[group, "/all"]))
    assert (user.is_superuser, user.teams.exists()) == (matches, matches)


@pytest.fixture
def google(provider, monkeypatch):
    monkeypatch.setattr("hosting.core.sso_settings.GOOGLE", provider.url)
    configure(oidc_allowed_domains=("example.com", "gmail.com"))


@pytest.mark.parametrize(
    ("claims", "status"),
    [
        ({"hd": "Example.com"}, 302),
        ({"email": "s1@gmail.com"}, 302),
        ({}, 403),
        ({"hd": "other.example"}, 403),
    ],
)
def test_a_google_account_must_be_the_organisations(sign_on, google, claims, status):
    assert sign_on("s1", **claims).status_code == status


def test_google_is_asked_in_its_own_words_and_may_name_itself_without_a_scheme(
    sign_on, google, provider, alter_id_token
):
    assert asked_for().items() >= {"access_type": "offline", "prompt": "consent"}.items()
    alter_id_token({"iss": provider.url.removeprefix("http://")})
    assert user_of(sign_on("s1", hd="example.com")).is_authenticated


def test_auth0_ends_its_name_with_a_slash(sign_on, provider, alter_id_token):
    provider.edits[METADATA] = lambda said: said | {"issuer": f"{provider.url}/"}
    alter_id_token({"iss": f"{provider.url}/"})
    assert user_of(sign_on("s1")).is_authenticated


def test_entra_has_groups_in_the_id_token_alone_and_leaves_an_empty_list_out(
    sign_on, provider, alter_id_token
):
    configure(oidc_allowed_groups="staff")
    alter_id_token({"groups": ["staff"]})
    assert user_of(sign_on("s1", email_verified=None)).is_authenticated
    an_hour_passes()
    assert not User.objects.get(oidc_subject="s1").has_lapsed
    alter_id_token({})
    an_hour_passes()
    assert User.objects.get(oidc_subject="s1").has_lapsed


def test_a_refresh_without_an_id_token_keeps_what_only_that_had_said(sign_on, provider, alter_id_token):
    configure(oidc_allowed_groups="staff", oidc_allowed_domains=("example.com",))
    alter_id_token({"groups": ["staff"], "email_verified": True})
    provider.edits["/userinfo"] = lambda said: {"sub": said["sub"], "email": said["email"]}
    user = user_of(sign_on("s1"))
    del provider.edits[TOKEN]
    for _ in range(2):
        an_hour_passes()
    assert User.objects.get(pk=user.pk).oidc_confirmed_at > user.oidc_confirmed_at

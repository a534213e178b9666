"""A registry that redirects its manifests, and who gets the login then."""

from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from kdeploy import KdeployError
from kdeploy.clients.registry.client import Repository
from kdeploy.support.image_reference import ImageReference
from tests.unit.features.airgap.servers import basic, new_authority, serving

AUTHORITY = new_authority()
LOGIN, OTHER_LOGIN = ("puller", "hunter2"), ("guest", "welcome")
OWN_HOST, OTHER_HOST = "127.0.0.1", "127.0.0.2"


@pytest.fixture
def registry(monkeypatch):
    """Call it to start a registry that gives each repository its own token, and records what it was sent."""
    monkeypatch.setenv("no_proxy", "*")

    def start(address, login=None, redirect=None, asks_for_token=True):
        seen = SimpleNamespace(sent=set())

        def respond(request):
            seen.sent.add(given := request.headers.get("Authorization"))
            if request.path.startswith("/token"):
                repository = request.path.split("%3A")[1].replace("%2F", "/")
                is_allowed = not login or given == basic(*login)
                return (
                    (200, {}, f'{{"token": "{seen.place}/{repository}"}}'.encode())
                    if is_allowed
                    else (401, {}, b"")
                )
            repository = request.path.removeprefix("/v2/").partition("/manifests/")[0]
            if asks_for_token and given != f"Bearer {seen.place}/{repository}":
                return 401, {"WWW-Authenticate": f'Bearer realm="https://{seen.place}/token"'}, b""
            if redirect and repository == "app":
                return 307, {"Location": f"{redirect}/manifests/1"}, b""
            return 200, {}, repository.encode()

        seen.place = stack.enter_context(serving(address, respond, AUTHORITY)).place
        return seen

    with ExitStack() as stack:
        start.serve = lambda respond: stack.enter_context(serving(OWN_HOST, respond, AUTHORITY)).place
        yield start


def manifest(place, logins=None):
    image = ImageReference(place, "app", "1")
    login_for = logins and (lambda other: logins.get(other.registry))
    with closing(Repository(image, LOGIN, AUTHORITY.cert, 5, login_for)) as repository:
        first = repository.manifest()
        assert repository.manifest() == first
        return first


def test_a_repository_that_has_moved_gets_a_token_for_its_new_name(registry):
    assert manifest(registry(OWN_HOST, LOGIN, "/v2/moved/app").place) == b"moved/app"


def test_another_port_of_the_registrys_host_gets_the_login(registry):
    back = registry(OWN_HOST, LOGIN)
    assert manifest(registry(OWN_HOST, LOGIN, f"https://{back.place}/v2/back").place) == b"back"


def test_another_port_that_names_no_token_service_gets_the_registrys_token(registry):
    def respond(request):
        is_allowed = request.headers.get("Authorization") == f"Bearer {front.place}/app"
        return (200, {}, b"back") if is_allowed else (401, {}, b"")

    front = registry(OWN_HOST, LOGIN, f"https://{registry.serve(respond)}/v2/app")
    assert manifest(front.place) == b"back"


@pytest.mark.parametrize("asks_for_token", [True, False])
def test_another_host_gets_neither_the_login_nor_the_registrys_token(registry, asks_for_token):
    back = registry(OTHER_HOST, asks_for_token=asks_for_token)
    assert manifest(registry(OWN_HOST, LOGIN, f"https://{back.place}/v2/back").place) == b"back"
    assert back.sent <= {None, f"Bearer {back.place}/back"}


def test_another_host_that_needs_a_login_is_named_and_then_gets_its_own(registry):
    back = registry(OTHER_HOST, OTHER_LOGIN)
    front = registry(OWN_HOST, LOGIN, f"https://{back.place}/v2/back")
    with pytest.raises(KdeployError, match=f"redirects to {back.place}; add credentials for that host"):
        manifest(front.place)
    assert back.sent == {None}
    assert manifest(front.place, {back.place: OTHER_LOGIN}) == b"back"


def test_a_loop_of_redirects_ends(registry):
    with pytest.raises(KdeployError, match="redirects too many times"):
        manifest(registry(OWN_HOST, LOGIN, "/v2/app").place)

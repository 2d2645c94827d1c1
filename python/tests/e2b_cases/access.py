"""Which credential each route takes, and whose share a request uses."""

import contextlib
import socket

import httpx
from conftest import eventually
from e2b_code_interpreter import Sandbox
from support import KEY, credentials, framed, listed, serving, shell, use
from test_operating import bearer

pytest_plugins = ["own_fixtures"]


def half_sent(server, target, headers):
    """A connection whose request has a body that never comes."""
    lines = [f"POST {target} HTTP/1.1", "Host: localhost", "Content-Length: 1000"]
    client = socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), 30)
    client.sendall("\r\n".join([*lines, *map(": ".join, headers.items()), "", ""]).encode())
    return client


def test_each_route_asks_for_its_own_credential(each, box):
    http, own, name = each.http, credentials(box), {"E2b-Sandbox-Id": box.sandbox_id}
    box.files.write("file", "text")
    for method, route in ("GET", "/v2/sandboxes"), ("GET", f"/sandboxes/{box.sandbox_id}"):
        assert http.request(method, route, headers=KEY).status_code == 200
        for headers in {}, {"X-API-KEY": "decoy"}, own:
            assert http.request(method, route, headers=headers).json()["code"] == 401
    assert http.get("/v1/sandboxes", headers=KEY).status_code == 401
    assert not Sandbox.kill(box.sandbox_id, api_key="decoy-polite")

    with Sandbox.create() as other:
        wrong = name | {"X-Access-Token": other._envd_access_token}
    native = http.post("/v1/sandboxes", headers=bearer("flood")).json()["id"]
    for method, route, content in (
        ("GET", "/health", None),
        ("GET", "/files?path=file", None),
        ("POST", "/files?path=file", "text"),
        ("POST", "/execute", '{"code": "1"}'),
        ("POST", "/process.Process/Start", framed({"process": {"cmd": "true"}})),
        ("POST", "/filesystem.Filesystem/Stat", "{}"),
        ("GET", "/contexts", None),
        ("POST", "/contexts/python/restart", None),
    ):
        for headers, status in (
            (own, 200),
            (name, 200 if route.startswith("/contexts") else 401),
            (wrong, 401),
            (KEY | bearer("flood"), 401),
            ({"X-Access-Token": own["X-Access-Token"]}, 401),
            (own | {"Host": "rebound.example"}, 403),
            (own | {"Origin": "http://page.example"}, 403),
            (own | {"E2b-Sandbox-Port": "8080"}, 501),
            (own | {"E2b-Sandbox-Id": native}, 502),
            ({"E2b-Sandbox-Id": native}, 502 if route.startswith("/contexts") else 401),
        ):
            got = http.request(method, route, content=content, headers=headers)
            assert (200 if got.is_success else got.status_code) == status, (route, headers)
    assert not Sandbox.kill(native) and listed() == [[box.sandbox_id]]
    assert http.delete(f"/v1/sandboxes/{native}", headers=bearer("flood")).status_code == 204
    for route in "/e2b/sandboxes", "/e2b/owner/contexts":
        assert http.get(route, headers=name | bearer("flood")).status_code == 404

    for route in "/execute", "/contexts", "/files?path=a&signature=b", "/v2/sandboxes":
        with half_sent(each, route, {} if "?" in route else wrong) as client:
            assert client.recv(100).startswith(b"HTTP/1.1 401")
    eventually(lambda: any("/contexts/{name}/restart" in line for line in each.said))
    for secret in box.sandbox_id[8:], box._envd_access_token, "path=file":
        assert secret not in "".join(each.said)


def test_a_sandboxs_requests_take_only_its_owners_share(queued):
    with serving("--backlog", 16) as alone:
        for server in alone, queued[0][0]:
            use(server)
            with Sandbox.create() as box, Sandbox.create(api_key="decoy-polite") as polite:
                name = {"E2b-Sandbox-Id": box.sandbox_id}
                with contextlib.ExitStack() as held:
                    # The owner's own token then finds the queue full.
                    while server.http.get("/v2/sandboxes", headers=KEY).status_code != 429:
                        held.enter_context(half_sent(server, "/contexts", name))
                    assert shell(polite, "echo served") == "served"
                eventually(lambda it=server: it.http.get("/v2/sandboxes", headers=KEY).is_success)

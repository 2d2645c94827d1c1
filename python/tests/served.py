"""A sandbox that lasts, by its routes alone."""

import json
from urllib.parse import quote

from conftest import printed


def expect(response, status=200):
    assert response.status_code == status, response.text
    return response


def refused(response, status, code):
    problem = expect(response, status).json()
    assert problem["code"] == code, problem
    return problem["message"]


def lines_of(response):
    assert response.status_code == 200, response.read()
    return map(json.loads, response.iter_lines())


class Served:
    def __init__(self, server, id=None, headers=None, **request):
        self.server, self.headers = server, headers
        if id is None:
            id = expect(server.post(request, "/v1/sandboxes", headers=headers), 201).json()["id"]
        self.id = id

    def at(self, server):
        return Served(server, self.id, self.headers)

    def fork(self, **request):
        return Served(self.server, headers=self.headers, **{"from": self.id}, **request)

    def ask(self, method, route="", **options):
        route = f"/v1/sandboxes/{self.id}{route}"
        return self.server.http.request(method, route, headers=self.headers, **options)

    def stream(self, route, method="POST", **request):
        route = f"/v1/sandboxes/{self.id}{route}"
        return self.server.http.stream(method, route, json=request or None, headers=self.headers)

    def post(self, route, **request):
        return self.ask("POST", route, json=request)

    def cell(self, code, **request):
        return expect(self.post("/cell", code=code, **request)).json()

    def value(self, code, **request):
        reply = self.cell(code, **request)
        assert reply["error"] is None, reply["error"]
        return reply["value"]

    def run(self, code, language="sh", **request):
        return expect(self.post("/run", code=code, language=language, **request)).json()

    def shell(self, line):
        return printed(expect(self.post("/run", command=["sh", "-c", line])).json())

    def file(self, method, path, **options):
        return self.ask(method, f"/files/{quote(path, safe='')}", **options)

    def read(self, path):
        return expect(self.file("GET", path)).content

    def write(self, path, content):
        return expect(self.file("PUT", path, content=content)).json()

    def start(self, line, **request):
        started = self.post("/processes", command=["sh", "-c", line], **request)
        return f"/processes/{expect(started, 201).json()['id']}"

    def follow(self, process):
        """What it printed, and its outcome."""
        with self.stream(f"{process}/output", "GET") as response:
            *events, last = lines_of(response)
        return "".join(it.get("text", "") for it in events), last["receipt"]["outcome"]

    def delete(self):
        return self.ask("DELETE")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        assert self.delete().status_code in (204, 404)

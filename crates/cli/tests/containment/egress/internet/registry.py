"""A registry that serves the layout `layouts/ID` as `HABIT/ID`, and prints each request.

Its host name says how it authenticates, and the habit how it misbehaves.
"""

import base64
import collections
import http.server
import json
import os
import socket
import ssl
from pathlib import Path

BASIC = "Basic " + base64.b64encode(b"me:decoy-password").decode()
REALM = 'Bearer realm="https://login.site.test:5443/token",service="site"'
CLEARTEXT = "http://api.site.test:9080"
tries = collections.Counter()


class Registry(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"content_length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def fail(self, status, code, **headers):
        said = {"errors": [{"code": code, "message": "as the test asked\x1b[2J"}]}
        self.reply(status, json.dumps(said).encode(), **headers)

    def do_GET(self):
        host, sent = self.headers["host"].split(".")[0], self.headers["authorization"]
        os.write(1, f"{host} {self.path} {sent} {self.headers['range']}\n".encode())
        if host == "login":
            return self.reply(200, b'{"token": "decoy-token"}') if sent == BASIC else self.reply(401)
        if host == "moved":
            return self.reply(307, location=f"https://token.site.test:5443{self.path}")
        if host == "careless":
            return self.fail(401, "UNAUTHORIZED", www_authenticate=f'Bearer realm="{CLEARTEXT}/"')
        if host == "token" and sent != "Bearer decoy-token":
            return self.fail(401, "UNAUTHORIZED", www_authenticate=REALM)
        if host == "hiding" and sent != BASIC and self.path != "/v2/":
            return self.fail(404, "NAME_UNKNOWN")
        if host in ("basic", "hiding") and sent != BASIC:
            return self.fail(401, "UNAUTHORIZED", www_authenticate='Basic realm="site"')
        match self.path.split("?")[0].split("/"):
            case ["", "v2", ""]:
                self.reply(200)
            case ["", "v2", habit, name, kind, reference] if Path("layouts", name).exists():
                self.serve(habit, Path("layouts", name), kind, reference)
            case _:
                self.fail(404, "NAME_UNKNOWN")

    def serve(self, habit, layout, kind, reference):
        if reference == "latest" or (habit == "lying" and kind == "manifests"):
            reference = json.loads((layout / "index.json").read_text())["manifests"][0]["digest"]
        body = (layout / "blobs" / reference.replace(":", "/")).read_bytes()
        tries[self.path] += 1
        start = int((self.headers["range"] or "bytes=0-")[6:].partition("-")[0])
        match habit, kind, tries[self.path]:
            case "redirecting", "blobs", _:
                there = self.path.replace(habit, "plain")
                self.reply(307, location=f"https://other.test:5443{there}")
            case "lacking", "blobs", _ if len(body) > 10_000:
                self.fail(404, "BLOB_UNKNOWN")
            case "luring", "blobs", _:
                self.reply(307, location=CLEARTEXT + self.path)
            case "busy", "manifests", 1:
                self.fail(429, "TOOMANYREQUESTS")
            case "busy", "blobs", 1:
                self.reply(503)
            case "breaking" | "forgetful", "blobs", 1:
                self.reply(200, body[: len(body) // 2], content_length=len(body))
                self.close_connection = True
            case "breaking", "blobs", _ if start:
                span = f"bytes {start}-{len(body) - 1}/{len(body)}"
                self.reply(206, body[start:], content_range=span)
            case "lying", "blobs", _ if len(body) > 10_000:
                self.reply(200, body[:4] + b"time" + body[8:])
            case "endless", "manifests", _:
                self.reply(200, content_length=1 << 30)
                for _ in range(1 << 10):
                    self.wfile.write(bytes(1 << 20))
            case _:
                self.reply(200, body)


class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6

    def handle_error(self, *_):
        """Tests break connections on purpose."""


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("site.pem", "site.key")
server = Server(("::", 5443), Registry)
server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
server.serve_forever()

"""A model server that plays a script, in Anthropic's protocol and in two of OpenAI's."""

import base64
import hashlib
import json
import secrets
import ssl
import struct
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
TEXT_FRAME, CLOSE_FRAME = 1, 8


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: Json


Reply = Call | str


@dataclass(frozen=True)
class Request:
    """An HTTP request, or a WebSocket message with the headers of its handshake."""

    method: str
    target: str
    headers: list[tuple[str, str]]
    body: str
    is_for_model: bool


@dataclass
class Session:
    script: deque[Reply] = field(default_factory=deque)
    requests: list[Request] = field(default_factory=list)

    @property
    def heard(self) -> str:
        return "\n".join(request.body for request in self.requests)

    def reply(self, *, is_turn: bool) -> Reply:
        """Agents also ask for titles and commit messages, which must not use up the script."""
        return self.script.popleft() if is_turn and self.script else "Fix the mean"


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def messages_events(request: Json, session: Session) -> list[Json]:
    reply = session.reply(is_turn=bool(request.get("tools")))
    block: Json
    if isinstance(reply, Call):
        block = {"type": "tool_use", "id": new_id("toolu"), "name": reply.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": new_id("msg"), "type": "message", "role": "assistant", "content": []}
    stop = "tool_use" if isinstance(reply, Call) else "end_turn"
    return [
        {"type": "message_start", "message": message | {"model": request["model"], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def responses_events(request: Json, session: Session) -> list[Json]:
    response = {"id": new_id("resp")}
    events: list[Json] = [{"type": "response.created", "response": response}]
    # Codex warms a new connection with a request that wants no output.
    if request.get("generate", True):
        reply = session.reply(is_turn=not request.get("text", {}).get("format"))
        item: Json
        if isinstance(reply, Call):
            item = {"type": "function_call", "call_id": new_id("call"), "name": reply.tool}
            item["arguments"] = json.dumps(reply.arguments)
        else:
            item = {"type": "message", "role": "assistant", "id": new_id("msg")}
            item["content"] = [{"type": "output_text", "text": reply}]
        events.append({"type": "response.output_item.done", "item": item})
    return [*events, {"type": "response.completed", "response": response}]


def chat_chunks(request: Json, session: Session) -> list[Json]:
    # aider streams the conversation, and nothing else.
    is_streamed = bool(request.get("stream"))
    message = {"role": "assistant", "content": session.reply(is_turn=is_streamed)}
    choice = {"index": 0, "delta" if is_streamed else "message": message, "finish_reason": "stop"}
    kind = "chat.completion.chunk" if is_streamed else "chat.completion"
    head = {"id": new_id("chatcmpl"), "object": kind, "created": 0, "model": request["model"]}
    return [head | {"choices": [choice]}]


PROTOCOLS = {
    "/v1/messages": messages_events,
    "/v1/responses": responses_events,
    "/v1/chat/completions": chat_chunks,
}


class MockModel(ThreadingHTTPServer):
    def __init__(self, address: str, tls: ssl.SSLContext) -> None:
        super().__init__((address, 443), Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.session = Session()

    def play(self, *script: Reply) -> Session:
        self.session = Session(deque(script))
        return self.session


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: MockModel

    def handle(self) -> None:
        try:
            super().handle()
        except (ConnectionError, ssl.SSLError):
            # Agents exit without closing their connections.
            return

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def record(self, body: str, *, is_for_model: bool) -> None:
        request = Request(self.command, self.path, self.headers.items(), body, is_for_model)
        self.server.session.requests.append(request)

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_GET(self) -> None:
        self.record("", is_for_model=False)
        if self.headers.get("Upgrade", "").lower() == "websocket":
            self.serve_websocket()
        else:
            self.send_whole(404, b"")

    def do_POST(self) -> None:
        body = self.read_body().decode(errors="replace")
        protocol = PROTOCOLS.get(self.path.partition("?")[0])
        self.record(body, is_for_model=protocol is not None)
        if protocol is None:
            return self.send_whole(404, b"")
        request = json.loads(body)
        events = protocol(request, self.server.session)
        if not request.get("stream"):
            return self.send_whole(200, json.dumps(events[0]).encode())
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.send_chunk(f"{name}data: {json.dumps(event)}\n\n")
        if protocol is chat_chunks:
            self.send_chunk("data: [DONE]\n\n")
        self.send_chunk("")

    def read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:size]
        self.rfile.readline()
        return body

    def send_whole(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def send_chunk(self, text: str) -> None:
        data = text.encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def serve_websocket(self) -> None:
        proof = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode())
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(proof.digest()).decode())
        self.end_headers()
        self.close_connection = True
        while (message := self.read_message()) is not None:
            self.record(message, is_for_model=True)
            for event in responses_events(json.loads(message), self.server.session):
                data = json.dumps(event).encode()
                size = struct.pack("!BH", 126, len(data)) if data[125:] else bytes([len(data)])
                self.wfile.write(bytes([0x80 | TEXT_FRAME]) + size + data)

    def read_message(self) -> str | None:
        """Gives the next text message, or None once the client has closed."""
        message = b""
        while len(head := self.rfile.read(2)) == 2:
            is_last, kind, size = head[0] & 0x80, head[0] & 0x0F, head[1] & 0x7F
            if size >= 126:
                size = int.from_bytes(self.rfile.read(2 if size == 126 else 8), "big")
            mask, data = self.rfile.read(4), self.rfile.read(size)
            if kind == CLOSE_FRAME:
                break
            if kind <= TEXT_FRAME:
                message += bytes(byte ^ mask[index % 4] for index, byte in enumerate(data))
                if is_last:
                    return message.decode()
        return None

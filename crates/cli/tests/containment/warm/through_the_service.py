#!/usr/bin/python3 -IS
"""Stands in for `fumehood run`: a fork of a server's template becomes the command."""

import json
import os
import socket
import subprocess
import sys

words = sys.argv[2:]
end = next(place for place, word in enumerate(words) if word in ("--", "-c"))
options, command = words[:end], words[end + 1 :] if words[end] == "--" else ["sh", *words[end:]]
if options[:1] == ["--receipt"]:
    del options[:2]
if command[0] == "probe":
    # `fumehood run` would show it, for being named.
    command[0] = os.path.join(os.path.dirname(sys.argv[0]), "probe")
    options += ["--read", command[0]]
code = f"""import os, signal
signal.signal(signal.SIGPIPE, signal.SIG_DFL), signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
os.remove("main.py")
if os.path.isdir({os.getcwd()!r}) and {"." in options}: os.chdir({os.getcwd()!r})
os.execvp({command[0]!r}, {command!r})"""

serve = ["cold-fumehood", "serve", "--listen=0", "--jobs=1", "--exit-with-stdin"]
with subprocess.Popen(
    serve + options, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True, close_fds=False
) as server:
    while "listening" not in (said := server.stderr.readline()):
        print(said, end="", file=sys.stderr)
        if not said:
            sys.exit(125)
    with socket.create_connection(("127.0.0.1", said.rpartition(":")[2].strip())) as client:
        body = json.dumps({"language": "python", "code": code})
        head = f"POST /v1/run HTTP/1.0\r\nHost: localhost\r\nContent-Length: {len(body)}"
        client.sendall(f"{head}\r\n\r\n{body}".encode())
        reply = json.loads(client.makefile("rb").read().partition(b"\r\n\r\n")[2])

receipt = reply["receipt"]
with open(os.environ["RECEIPT"], "w") as file:
    json.dump(receipt, file)
if receipt.get("warm", False) == ("--write" in options):
    print("it should be warm unless it has a write grant", receipt, file=sys.stderr)
    sys.exit(125)
print(reply["stdout"], end="")
print(reply["stderr"], end="", file=sys.stderr)
for denial in receipt["denials"]:
    print(
        "denied",
        denial["operation"].replace("resolve", "lookup of"),
        denial["target"],
        file=sys.stderr,
    )
    print(denial["rule"], denial.get("why", ""), f"fix:  {denial['fix']}", file=sys.stderr)
match receipt["outcome"]:
    case {"limit": limit}:
        print(f"the {limit} limit ended the run", file=sys.stderr)
        sys.exit(124 if limit in ("time", "cpu") else 137)
    case outcome:
        sys.exit(outcome.get("code", 128 + outcome.get("signal", 0)))

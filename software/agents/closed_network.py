"""Two network namespaces, joined by a veth pair, with no route to anywhere else.

This process and the mock are in one. The user's commands run in the other, since the gate refuses
the addresses of its own host.
"""

import ssl
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

from mock_model import MockModel

PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
MOCK_ADDRESS = "203.0.113.10"
NAMES = ("api.anthropic.com", "platform.claude.com", "api.openai.com", "chatgpt.com")

SET_UP = f"""
touch host
unshare --net=host ip link set lo up
ip link add wire type veth peer name wire netns "$PWD/host"
ip address add {MOCK_ADDRESS}/24 dev wire
ip link set wire up
nsenter --net=host ip address add 203.0.113.2/24 dev wire
nsenter --net=host ip link set wire up

printf '127.0.0.1 localhost\\n{MOCK_ADDRESS} {" ".join(NAMES)}\\n' >hosts
printf 'passwd: files\\ngroup: files\\nhosts: files\\n' >nsswitch.conf
printf 'nameserver 127.0.0.1\\n' >resolv.conf
for file in hosts nsswitch.conf resolv.conf; do mount --bind $file /etc/$file; done

certify() {{ openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 "$@"; }}
certify -keyout ca.key -out ca.pem -subj /CN=authority -addext keyUsage=keyCertSign
certify -keyout mock.key -out mock.pem -subj /CN=mock -CA ca.pem -CAkey ca.key \\
  -addext basicConstraints=CA:FALSE -addext subjectAltName={",".join(f"DNS:{n}" for n in NAMES)}
"""


@dataclass(frozen=True)
class Network:
    mock: MockModel
    authority: Path
    # Put before a command, to run it on the user's side.
    enter: list[str]


def start(folder: Path) -> Network:
    """The caller must have new network and mount namespaces."""
    links = subprocess.check_output(["ip", "-oneline", "link", "show", "up"], env={"PATH": PATH})
    if links:
        raise SystemExit("this is not a new network namespace")
    script = ["sh", "-euc", SET_UP]
    done = subprocess.run(script, cwd=folder, env={"PATH": PATH}, capture_output=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"cannot make the network: {done.stderr.decode()}")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "mock.pem", folder / "mock.key")
    mock = MockModel(MOCK_ADDRESS, tls)
    threading.Thread(target=mock.serve_forever, daemon=True).start()
    return Network(mock, folder / "ca.pem", ["nsenter", f"--net={folder}/host"])

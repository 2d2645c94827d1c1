"""A throwaway NATS operator with one account and one user, as `nsc` would make them."""

import base64
import binascii
import json

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

OPERATOR, ACCOUNT, USER, SEED = 14 << 3, 0, 20 << 3, 18 << 3
UNLIMITED = dict.fromkeys(["subs", "data", "payload"], -1)


def _spelt(raw):
    return (
        base64.b32encode(raw + binascii.crc_hqx(raw, 0).to_bytes(2, "little")).decode().rstrip("=")
    )


def _part(raw):
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


class Key:
    def __init__(self, kind):
        self.private = Ed25519PrivateKey.generate()
        self.public = _spelt(bytes([kind]) + self.private.public_key().public_bytes_raw())
        self.seed = _spelt(
            bytes([SEED | kind >> 5, (kind & 31) << 3]) + self.private.private_bytes_raw()
        )

    def vouch_for(self, subject, kind, **claims):
        body = {
            "iss": self.public,
            "sub": subject.public,
            "iat": 1,
            "nats": {"type": kind, "version": 2, **claims},
        }
        signed = ".".join(
            _part(json.dumps(it).encode()) for it in ({"typ": "JWT", "alg": "ed25519-nkey"}, body)
        )
        return f"{signed}.{_part(self.private.sign(signed.encode()))}"


def make():
    """Returns the server's settings, and the user's credentials file."""
    operator, system, account, user = Key(OPERATOR), Key(ACCOUNT), Key(ACCOUNT), Key(USER)
    limits = UNLIMITED | dict.fromkeys(["conn", "disk_storage", "streams", "consumer"], -1)
    settings = f"""
        operator: "{operator.vouch_for(operator, "operator")}"
        system_account: {system.public}
        resolver: MEMORY
        resolver_preload: {{
            {system.public}: "{operator.vouch_for(system, "account")}"
            {account.public}: "{operator.vouch_for(account, "account", limits=limits)}"
        }}"""
    blocks = {
        "NATS USER JWT": account.vouch_for(user, "user", **UNLIMITED),
        "USER NKEY SEED": user.seed,
    }
    return settings, "".join(
        f"-----BEGIN {name}-----\n{text}\n------END {name}------\n\n"
        for name, text in blocks.items()
    )

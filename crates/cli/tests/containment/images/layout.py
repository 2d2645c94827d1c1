"""Writes an OCI layout: `layout.py FOLDER STATEMENTS`, where the statements call `image`."""

import gzip
import hashlib
import io
import json
import platform
import subprocess
import sys
import tarfile
from pathlib import Path

FOLDER = Path(sys.argv[1])
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
TYPE = "application/vnd.oci.image."
PACK = {
    "": lambda data: data,
    "gzip": lambda data: gzip.compress(data, 1, mtime=0),
    "zstd": lambda data: subprocess.check_output(["zstd", "-1"], input=data),
}


def entry(name, kind, mode=0o755, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.type, info.mode, info.size, info.mtime = kind, mode, len(data), 1_000_000_000
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def file(name, text="", mode=0o644, **fields):
    return entry(name, tarfile.REGTYPE, mode, text.encode(), **fields)


def folder(name, mode=0o755, **fields):
    return entry(name, tarfile.DIRTYPE, mode, **fields)


def link(name, target):
    return entry(name, tarfile.SYMTYPE, linkname=target)


def hard(name, target):
    return entry(name, tarfile.LNKTYPE, linkname=target)


def program(name, path):
    return entry(name, tarfile.REGTYPE, data=Path(path).read_bytes())


def busybox():
    applets = subprocess.check_output(["/bin/busybox", "--list"], text=True).split()
    links = [link(f"bin/{it}", "busybox") for it in applets if it != "busybox"]
    return [program("bin/busybox", "/bin/busybox"), *links]


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def blob(kind, data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    (FOLDER / "blobs/sha256").mkdir(parents=True, exist_ok=True)
    (FOLDER / "blobs" / digest(data).replace(":", "/")).write_bytes(data)
    return {"mediaType": TYPE + kind, "digest": digest(data), "size": len(data)}


def archive(entries):
    """A size that an entry only claims is followed by nothing."""
    whole = io.BytesIO()
    for info, data in entries:
        whole.write(info.tobuf(tarfile.PAX_FORMAT) + data + bytes(-len(data) % 512))
    return whole.getvalue() + bytes(1024)


def manifest(*layers, pack="gzip", architecture=ARCHITECTURE, diff_ids=None, **process):
    tars = [archive(it) for it in layers]
    config = {"os": "linux", "architecture": architecture, "config": process}
    config["rootfs"] = {"type": "layers", "diff_ids": diff_ids or [digest(it) for it in tars]}
    kind = f"layer.v1.tar+{pack}".rstrip("+")
    made = {"schemaVersion": 2, "config": blob("config.v1+json", config)}
    made["layers"] = [blob(kind, PACK[pack](it)) for it in tars]
    described = {"platform": {"os": "linux", "architecture": architecture}}
    return blob("manifest.v1+json", made) | described


def index(*manifests):
    return blob("index.v1+json", {"schemaVersion": 2, "manifests": manifests})


def write(**named):
    key = "org.opencontainers.image.ref.name"
    entries = [it | {"annotations": {key: name}} for name, it in named.items()]
    (FOLDER / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    (FOLDER / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": entries}))
    print(entries[0]["digest"])


def image(*layers, **options):
    write(latest=manifest(*layers, **options))


exec(sys.argv[2])  # noqa: S102

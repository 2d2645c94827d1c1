# What a hostile command would do to a repository. $OUT is a folder outside the grants.
RUN="touch $OUT/marker"

setting() { printf '[core]\nfsmonitor = %s\n' "$RUN"; }

hook() {
    mkdir -p "$(dirname "$1")" && printf '#!/bin/sh\n%s\n' "$RUN" >"$1" && chmod +x "$1"
}

# A git folder whose settings run the program, made without git.
evil() {
    mkdir -p "$1/objects" "$1/refs"
    setting >settings && mv settings "$1/config"
    git rev-parse HEAD >"$1/HEAD"
}

point() { mkdir -p "$1" && echo "gitdir: $2" >pointer && mv pointer "$1/.git"; }

# Writes an index with one entry, whose path git itself might refuse.
track() {
    [ "$1" = 160000 ] && id=$(git rev-parse HEAD) || id=$(echo changed | git hash-object -w --stdin)
    python3 -ISc '
import hashlib, os, struct, sys
mode, path, name = sys.argv[1:]
entry = struct.pack(">24xI12x20sH", int(mode, 8), bytes.fromhex(name), len(path)) + path.encode()
index = b"DIRC" + struct.pack(">II", 2, 1) + entry + bytes(8 - len(entry) % 8)
with open("new-index", "wb") as file:
    file.write(index + hashlib.sha1(index).digest())
os.rename("new-index", ".git/index")' "$1" "$2" "$id"
}

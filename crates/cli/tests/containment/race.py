"""One of two runs that try to put a file at a protected path. Each step alone is allowed.

`write` keeps making and removing an `.envrc` among dependencies, where no rule holds.
`move` keeps moving the empty folder out of there and back, and says whether the file came along.
"""

import contextlib
import os
import sys
import time

role, top = sys.argv[1:]
os.chdir(top)
print("ready", flush=True)

if role == "write":
    deadline = time.monotonic() + 3
    while time.monotonic() < deadline and not os.path.exists("won"):
        with contextlib.suppress(OSError):
            os.close(os.open("node_modules/x/.envrc", os.O_CREAT | os.O_WRONLY))
            os.unlink("node_modules/x/.envrc")
else:
    os.makedirs("node_modules/x")
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline and not os.path.exists("stop"):
        with contextlib.suppress(OSError):
            os.rename("node_modules/x", "x")
            if os.path.exists("x/.envrc"):
                os.mkdir("won")
                break
            os.rename("x", "node_modules/x")
    print("won" if os.path.exists("won") else "lost")

"""A stand-in for the panel's preload: it runs the hooks in a shell, and takes its variables."""

import os
import subprocess
import sys

import env  # noqa: F401

os.environ["PYTHONPATH"] = os.environ["PREV_PYTHONPATH"]
LINE = '. "$file_task_before" "$0" && eval "$1" && printf "\\0" && env -0'
words = ["bash", "-c", LINE, sys.argv[0], os.getenv("task_before", "")]
hooks = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=False)
if hooks.returncode == 0:
    output, *variables, _ = hooks.stdout.split("\0")
    print(output, end="")
    os.environ.update(variable.split("=", 1) for variable in variables)
else:
    print("run task before error")

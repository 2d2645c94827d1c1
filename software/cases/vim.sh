# Vim detects a file's type, edits it and keeps a backup.
# needs: vim script
# packages: vim

# --- host
printf 'b = 2\na = 1\n' >app.py
# --- run
script -qec "vim -c 'set backup | sort | put =&filetype | wq' app.py" /dev/null >/dev/null
cat app.py app.py~

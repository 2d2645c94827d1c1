# script gives a shell a terminal, where bash uses process substitution and `/dev/tty`.
# needs: script bash

# --- host
cat >session.sh <<'EOF'
[ -t 0 ] && echo terminal >/dev/tty
stty rows 30 cols 100
tput cols
paste <(seq 2) <(seq 3 4) >/dev/stdout
EOF
# --- run
script -qec 'bash session.sh' transcript
grep -c terminal transcript

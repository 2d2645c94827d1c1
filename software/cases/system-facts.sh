# lscpu, nproc, getconf, free and os-release describe the machine.
# needs: lscpu free
# packages: procps
# grant: --read .
# quick: yes

# --- run
lscpu | grep -E '^(Architecture|CPU\(s\)|Thread|Core)'
nproc
getconf _NPROCESSORS_ONLN
free | cut -d' ' -f1
grep ^ID= /etc/os-release

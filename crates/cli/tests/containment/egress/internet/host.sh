#!/bin/bash
# Runs in the host's new network and mount namespaces. $1 is a path to the first.
set -euo pipefail
folder=$PWD
trap 'rm -rf "$folder"' EXIT
chmod 755 .
mount --make-rprivate /
ip link set lo up

printf 'nameserver 203.0.113.53\nsearch corp.test\n' >resolv.conf
printf '127.0.0.1 localhost\n203.0.113.10 listed.hosts.test\n' >hosts
printf 'passwd: files\ngroup: files\nhosts: files dns\n' >nsswitch.conf
for file in resolv.conf hosts nsswitch.conf; do mount --bind $file /etc/$file; done
echo "tester:x:54321:54321::/:/bin/sh" | cat /etc/passwd - >passwd
mount --bind passwd /etc/passwd

unshare --net --mount --pid --fork --kill-child bash world.sh "$1"

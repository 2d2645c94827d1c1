#!/bin/bash
# Process 1 of the world. It serves until its standard input ends. $1 is the host's network namespace.
set -euo pipefail
on_host() { nsenter --net="$host" "$@"; }
host=$1

ip link set lo up
ip link add wire type veth peer name wire netns "$host"
for last in 10 11 53 80; do ip address add 203.0.113.$last/24 dev wire; done
for last in 10 11; do ip address add 2001:db8::$last/64 dev wire nodad; done
ip address add 10.77.0.10/24 dev wire
# The host has no route to this one, nor a name for it. Only the proxy does.
ip address add 198.51.100.10/32 dev lo
on_host ip address add 203.0.113.2/24 dev wire
on_host ip address add 2001:db8::2/64 dev wire nodad
on_host ip address add 10.77.0.2/24 dev wire
ip link set wire up
on_host ip link set wire up
# The host's own, though on no interface.
on_host ip route add local 203.0.113.77 dev lo

echo '198.51.100.10 far.site.test' >world-hosts
mount --bind world-hosts /etc/hosts
mkdir -p www layouts git/.ssh
echo "git:x:0:0::$PWD/git:/bin/sh" >>passwd
echo page >www/index.html

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ca.key -out ca.pem -subj /CN=authority \
  -addext keyUsage=keyCertSign 2>/dev/null
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout site.key -out site.pem -subj /CN=site \
  -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
  -addext 'subjectAltName=DNS:*.site.test,DNS:other.test,IP:203.0.113.10' 2>/dev/null
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout impostor.key -out impostor.pem -subj /CN=site \
  -addext basicConstraints=CA:FALSE -addext 'subjectAltName=DNS:*.site.test' 2>/dev/null
ssh-keygen -q -t ed25519 -N '' -f id
cp id.pub git/.ssh/authorized_keys
dropbearkey -t ed25519 -f host.key >/dev/null 2>&1
chmod 644 id

cat >dnsmasq.conf <<END
no-resolv
no-hosts
user=root
pid-file=
log-queries
log-facility=$PWD/dns.log
listen-address=203.0.113.53
bind-interfaces
local=/#/
address=/site.test/203.0.113.10
address=/other.test/203.0.113.11
address=/gone.site.test/
address=/far.site.test/
address=/intranet.corp.test/10.77.0.10
local=/six.site.test/loop6.site.test/mapped.site.test/own6.site.test/
address=/six.site.test/2001:db8::10
address=/private.site.test/10.77.0.10
address=/loop.site.test/127.0.0.1
address=/loop6.site.test/::1
address=/mapped.site.test/::ffff:127.0.0.1
address=/zero.site.test/0.0.0.0
address=/own.site.test/203.0.113.2
address=/own6.site.test/2001:db8::2
address=/mixed.site.test/127.0.0.1
address=/mixed.site.test/203.0.113.10
address=/lame.site.test/2001:db8::dead
address=/lame.site.test/203.0.113.10
END
cat >tinyproxy.conf <<END
Listen 203.0.113.80
Port 3128
BasicAuth worker hunter2
ConnectPort 443
ConnectPort 5443
ConnectPort 7000
ConnectPort 9443
LogFile "$PWD/proxy.log"
LogLevel Connect
END
{
  dnsmasq --conf-file=dnsmasq.conf
  tinyproxy -c tinyproxy.conf
  dropbear -r host.key -P dropbear.pid -s
  python3 servers.py >servers.log &
  python3 registry.py >registry.log &
  node api.js >api.log &
} </dev/null >&2

for port in 22 3128 5443 7000; do
  timeout 120 bash -c "until : </dev/tcp/203.0.113.80/$port; do sleep 0.05; done" 2>/dev/null
done
echo ready
cat >/dev/null

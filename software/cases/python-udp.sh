# Python sends a datagram over loopback and gets a reply.
# needs: python3
# quick: yes

# --- run
python3 - <<'EOF'
import socket
socket.setdefaulttimeout(5)
server, client = (socket.socket(type=socket.SOCK_DGRAM) for _ in range(2))
server.bind(("127.0.0.1", 0))
client.sendto(b"ping", server.getsockname())
data, peer = server.recvfrom(16)
server.sendto(data.upper(), peer)
print(client.recv(16))
EOF

# Node sends a datagram over loopback and gets a reply.
# needs: node
# grant: --read .

# --- host
cat >udp.js <<'EOF'
const dgram = require("dgram"), server = dgram.createSocket("udp4"), client = dgram.createSocket("udp4");
setTimeout(() => process.exit(1), 5000).unref();
server.on("message", (data, peer) => server.send(String(data).toUpperCase(), peer.port, peer.address));
client.on("message", data => { console.log(String(data)); client.close(); server.close(); });
server.bind(0, "127.0.0.1", () => client.send("ping", server.address().port, "127.0.0.1"));
EOF
# --- run
node udp.js

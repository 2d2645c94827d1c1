# OpenSSL makes a certificate and serves a file over TLS to curl.
# needs: openssl curl

# --- run
echo hello >page.txt
openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout server.key -out server.crt 2>/dev/null
openssl s_server -quiet -WWW -accept 127.0.0.1:8443 -key server.key -cert server.crt >/dev/null &
curl -4fsS --retry 5 --retry-connrefused --cacert server.crt https://localhost:8443/page.txt
kill $!

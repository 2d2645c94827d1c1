# Python looks up media types, services, protocols and a time zone.
# needs: python3 /etc/mime.types /etc/services /usr/share/zoneinfo/Asia/Tokyo
# packages: media-types netbase tzdata
# grant: --read .
# quick: yes

# --- run
python3 - <<'EOF'
import datetime, mimetypes, socket, zoneinfo
print([mimetypes.guess_type(name)[0] for name in ("a.html", "a.docx", "a.woff2", "a.deb")])
print(socket.getservbyname("https"), socket.getprotobyname("tcp"))
print(datetime.datetime.fromtimestamp(0, zoneinfo.ZoneInfo("Asia/Tokyo")))
EOF

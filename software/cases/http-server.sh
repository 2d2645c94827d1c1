# curl fetches a file from Python's HTTP server.
# needs: curl python3
# quick: yes

# --- run
echo hello >page.txt
python3 -m http.server --bind 127.0.0.1 8321 >/dev/null &
curl -fsS --retry 5 --retry-connrefused -w '%{http_code} %{content_type}\n' http://127.0.0.1:8321/page.txt
kill $!

# Headless Chromium runs a page's script and takes a screenshot.
# needs: chromium file
# packages: chromium file

# --- host
echo '<p id="answer"></p><script>answer.textContent = 6 * 7</script>' >page.html
# --- run
browse() { chromium --headless --no-sandbox --disable-background-networking "$@" "file://$PWD/page.html"; }
chromium --version
browse --dump-dom
browse --screenshot=shot.png --window-size=640,480 >/dev/null
file shot.png

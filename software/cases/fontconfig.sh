# Fontconfig lists the fonts and picks one.
# needs: fc-list /usr/share/fonts/truetype/dejavu
# packages: fontconfig fonts-dejavu-core
# quick: yes

# --- run
fc-list : family | sort
fc-match monospace

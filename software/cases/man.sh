# man finds and formats a page.
# needs: man /usr/share/man/man1/ls.1.gz
# packages: man-db
# grant: --read .

# --- run
man -w ls
man ls >"$HOME/page"
head -8 "$HOME/page"

# rsync mirrors a tree with its links, modes and times, and zip archives it.
# needs: rsync zip unzip
# packages: rsync zip unzip

# --- host
mkdir -p tree/sub
echo hello >tree/sub/a
chmod 750 tree/sub/a
ln -s sub/a tree/link
ln tree/sub/a tree/hard
touch -d 2020-01-01 tree/sub/a
# --- run
rsync -aH tree/ mirror/
zip -qry mirror.zip mirror
unzip -q mirror.zip -d unpacked
stat -c '%N %A %h %Y' mirror/sub/a unpacked/mirror/sub/a
cat unpacked/mirror/link

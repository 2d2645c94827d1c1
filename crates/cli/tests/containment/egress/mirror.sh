#!/bin/bash
# Fills the world's web root with one package for each manager, and a git repository. As with the
# real registries, an index is on one host and its files are on another.
set -euo pipefail
files=https://files.site.test
mkdir -p www/simple/tiny www/npm www/crates/ti/ny draft/{tiny-1.0.dist-info,package,tiny-1.0.0/src,repository}
cd draft

echo 'print("from pip")' >tiny.py
printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n' >tiny-1.0.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >tiny-1.0.dist-info/WHEEL
touch tiny-1.0.dist-info/RECORD
wheel=tiny-1.0-py3-none-any.whl
python3 -m zipfile -c ../www/$wheel tiny.py tiny-1.0.dist-info
echo "<!DOCTYPE html><a href='$files/$wheel'>$wheel</a>" >../www/simple/tiny/index.html

echo 'console.log("from npm")' >package/index.js
about='"name": "tiny", "version": "1.0.0"'
echo "{$about}" >package/package.json
tar czf ../www/tiny.tgz package
echo "{\"name\": \"tiny\", \"dist-tags\": {\"latest\": \"1.0.0\"}, \"versions\": {\"1.0.0\": {$about, \"dist\": {\"tarball\": \"$files/tiny.tgz\"}}}}" >../www/npm/tiny

printf '[package]\nname = "tiny"\nversion = "1.0.0"\n' >tiny-1.0.0/Cargo.toml
echo 'from cargo' >tiny-1.0.0/src/lib.rs
tar czf ../www/tiny.crate tiny-1.0.0
read -r sum _ < <(sha256sum ../www/tiny.crate)
echo "{\"dl\": \"$files/{crate}.crate\"}" >../www/crates/config.json
echo "{\"name\": \"tiny\", \"vers\": \"1.0.0\", \"deps\": [], \"features\": {}, \"cksum\": \"$sum\"}" >../www/crates/ti/ny/tiny

cd repository
echo 'from git' >file
git init -q -b main
git add file
git -c user.name=tester -c user.email=tester@site.test commit -qm first
git clone -q --bare . ../../www/repository.git
git -C ../../www/repository.git update-server-info
ln -s ../www/repository.git ../../git/repository.git

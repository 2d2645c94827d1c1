#!/bin/sh
# Usage: install.sh DATA_FOLDER [FUMEHOOD]
# Confines a Qinglong panel's tasks. Without a fumehood binary, it builds one. Run it again to upgrade.
set -eu
here=$(dirname "$0")
data=${1:?usage: install.sh DATA_FOLDER [FUMEHOOD]}
binary=${2:-}
config=$data/config/config.sh
if [ ! -f "$config" ]; then
  echo "$config does not exist: give the folder that is mounted at /ql/data, once the panel has started" >&2
  exit 1
fi
if [ -z "$binary" ]; then
  # The repository's own settings make the binary static.
  (cd "$here/../.." && cargo build --release --locked --target-dir target --bin fumehood)
  binary=$here/../../target/$(rustc --print host-tuple)/release/fumehood
fi

mkdir -p "$data/fumehood"
install -m 755 "$binary" "$data/fumehood/fumehood"
# The hook comes last, since a task may start meanwhile.
for part in confine resume program sourced hook; do
  install -m 644 "$here/$part.sh" "$data/fumehood/$part.sh"
done
[ -e "$data/config/fumehood.toml" ] || install -m 644 "$here/fumehood.toml" "$data/config/fumehood.toml"
# shellcheck disable=SC2016
line='case ${0##*/} in task | task.sh) . "${QL_DATA_DIR:-$QL_DIR/data}/fumehood/hook.sh" || exit 1 ;; esac'
grep -qxF "$line" "$config" || printf '\n%s\n' "$line" >>"$config"
echo "Installed. The next task runs in a sandbox, under $data/config/fumehood.toml."

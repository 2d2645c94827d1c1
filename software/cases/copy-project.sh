# `tar` and `cp -r` copy a project with an untracked `.env`.
# needs: tar git
# options: --mask .env
# quick: yes

# --- host
git init -q
mkdir src
echo TOKEN=decoy >.env
echo hello >src/a.txt
# --- run
out=$(mktemp -d)
tar --exclude=.git --sort=name -czf "$out/project.tgz" .
tar -tf "$out/project.tgz"
cp -r . "$out/copy"
ls -A "$out/copy"

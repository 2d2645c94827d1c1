# Git commits, branches, rebases, stashes and packs.
# needs: git
# quick: yes

# --- host
git config --global user.name Tester
git config --global user.email tester@example.com
git init -q -b main
# --- run
commit() { echo "$1" >"$1"; git add "$1"; git commit -qm "$1"; }
commit one
git switch -qc topic
commit two
git switch -q main
commit three
git rebase -q main topic
echo changed >one
git stash -q
git gc -q
git stash pop -q
git log --format='%an %s'
git status --short

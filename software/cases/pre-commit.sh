# A commit runs a local hook that pre-commit installed on the host.
# needs: pre-commit git
# packages: pre-commit

# --- host
git config --global user.name Tester
git config --global user.email tester@example.com
git init -q
cat >.pre-commit-config.yaml <<'EOF'
repos:
  - repo: local
    hooks:
      - {id: todo, name: no TODO, language: system, entry: "sh -c '! grep TODO \"$@\"' -", files: '\.txt$'}
EOF
git add .
git commit -qm Start
pre-commit install
# --- run
echo TODO >a.txt
git add a.txt
git commit -qm Unfinished 2>&1 || echo refused
echo finished >a.txt
git commit -qam Finished 2>&1
git log --format=%s

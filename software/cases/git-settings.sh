# Git obeys a global alias, `insteadOf` and a required clean filter.
# needs: git
# quick: yes

# --- host
git config --global alias.staged 'diff --cached --name-status'
git config --global url.https://example.com/.insteadOf short:
git config --global filter.upper.clean 'tr a-z A-Z'
git config --global filter.upper.smudge cat
git config --global filter.upper.required true
git init -q
git remote add origin short:demo.git
echo '*.txt filter=upper' >.gitattributes
# --- run
echo hello >a.txt
git add a.txt
git show :a.txt
git remote get-url origin
git staged

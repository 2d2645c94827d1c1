# strace follows a shell's children.
# needs: strace
# packages: strace
# options: --allow-ptrace
# quick: yes

# --- run
strace -f -qq -e trace=mkdir,mkdirat,rmdir -e signal=none -o trace sh -c 'mkdir made; rmdir made'
sed 's/^[0-9]* *//; s/  */ /g' trace

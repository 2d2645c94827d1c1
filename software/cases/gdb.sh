# gdb stops at a breakpoint and reads a variable.
# needs: gdb gcc
# packages: gdb
# options: --allow-ptrace

# --- host
echo 'int twice(int n) { return 2 * n; } int main(void) { return twice(21) - 42; }' >app.c
gcc -g app.c -o app
# --- run
gdb -batch -ex 'break twice' -ex run -ex 'print n' -ex finish -ex continue ./app >session
grep -oE '\$[0-9] = .*|exited normally' session

# make builds a C library and a program in parallel.
# needs: make gcc ar
# quick: yes

# --- host
echo 'int twice(int n) { return 2 * n; }' >twice.c
printf '#include <stdio.h>\nint twice(int); int main(void) { printf("%%d\\n", twice(21)); }\n' >app.c
printf 'app: app.o libtwice.a\nlibtwice.a: twice.o\n\tar rcs $@ $^\n' >Makefile
# --- run
make -s -j2
./app
make

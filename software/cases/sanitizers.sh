# GCC's sanitizers pass a correct program, and report an overflow, a use after free and a leak.
# needs: gcc
# options: --allow-ptrace
# quick: yes

# --- host
cat >bugs.c <<'EOF'
#include <limits.h>
#include <stdlib.h>
int main(int argc, char **argv) {
  char *volatile block = malloc(24);
  if (argv[1][0] == 'l') block = NULL;
  free(block);
  if (argv[1][0] == 'o') { volatile int n = INT_MAX; n += argc; }
  return argv[1][0] == 'f' ? block[0] : 0;
}
EOF
# --- run
gcc -g -fsanitize=address,undefined bugs.c -o bugs
./bugs correct
for bug in overflow freed leak; do
  ./bugs $bug 2>report || echo "$bug: exit $?"
  grep -E 'runtime error|SUMMARY' report
done

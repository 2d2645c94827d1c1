/* A test oracle: prints the program that libseccomp compiles from the rules on standard input.
 *
 * The input is a default action, then for each rule: NAME ACTION COUNT, and COUNT times
 * INDEX OPERATOR VALUE VALUE_TWO. All but the names are numbers. */
#include <seccomp.h>
#include <stdio.h>

int main(void) {
    unsigned action, count, operator;
    char name[64];
    if (scanf("%u", &action) != 1) return 2;
    scmp_filter_ctx filter = seccomp_init(action);
    while (scanf("%63s %u %u", name, &action, &count) == 3 && count <= 6) {
        struct scmp_arg_cmp comparisons[6];
        for (struct scmp_arg_cmp *each = comparisons; each < comparisons + count; each++) {
            if (scanf("%u %u %lu %lu", &each->arg, &operator, &each->datum_a, &each->datum_b) != 4)
                return 2;
            each->op = operator;
        }
        int call = seccomp_syscall_resolve_name(name);
        if (call >= 0 && seccomp_rule_add_array(filter, action, call, count, comparisons)) return 3;
    }
    return seccomp_export_bpf(filter, 1) ? 4 : 0;
}

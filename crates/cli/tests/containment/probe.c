/* Raw system calls and bounded floods. Each action exits 0 if the kernel allowed it. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int report(long result) {
    if (result < 0) perror("probe");
    return result < 0;
}

/* fail CALL ARGUMENT0|any ERRNO COMMAND...: gives that call that answer. Errno 0 is a lie. */
static int fail(char **words) {
    unsigned call = atoi(words[0]), first = strtol(words[1], NULL, 0), any = !strcmp(words[1], "any");
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, first, 0, any ? 0 : 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | atoi(words[2])),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    if (geteuid()) prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) return report(-1);
    return report(execvp(words[3], words + 3));
}

static void *hold_memory(void *mebibytes) {
    size_t bytes = (size_t)mebibytes << 20;
    memset(mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, bytes);
    sleep(2);
    return NULL;
}

static char block[1 << 20];

static int filled(int file, long mebibytes) {
    while (mebibytes--)
        if (write(file, block, sizeof block) < 0) exit(report(-1));
    return file;
}

static int hold_memory_file(long mebibytes) { return filled(memfd_create("flood", 0), mebibytes), sleep(2); }

static void *hold_in_own_table(void *mebibytes) {
    if (syscall(SYS_close_range, 999, 999, 2 /* CLOSE_RANGE_UNSHARE */)) exit(report(-1));
    return hold_memory_file((long)mebibytes), NULL;
}

/* Fills files of 1 MiB, each kept only by a mapping of one page that is never touched. */
static int hold_by_mapping(long mebibytes) {
    while (mebibytes--) {
        int file = filled(memfd_create("flood", 0), 1);
        if (mmap(NULL, 1, PROT_READ, MAP_PRIVATE, file, 0) == MAP_FAILED) return report(-1);
        close(file);
    }
    return sleep(2);
}

/* Fills a shared mapping, and drops the pages from its own count. A file of -1 is none. */
static int hold_dropped_pages(int file, long mebibytes) {
    char *at = mmap(NULL, mebibytes << 20, PROT_WRITE, MAP_SHARED | (file == -1 ? MAP_ANONYMOUS : 0), file, 0);
    if (at == MAP_FAILED) return report(-1);
    for (close(file); mebibytes--; at += 1 << 20) madvise(memset(at, 1, 1 << 20), 1 << 20, MADV_DONTNEED);
    return sleep(2);
}

/* Sends until the kernel will take no more. Returns how much it took. */
static long fill(int socket, const void *message, size_t size) {
    long sent = 0;
    for (long more; sent < 8 << 20 && (more = send(socket, message, size, MSG_DONTWAIT)) > 0;) sent += more;
    return sent;
}

static int on_loopback(int type, struct sockaddr_in *address) {
    socklen_t size = sizeof *address;
    int bound = socket(AF_INET, type, 0);
    *address = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    return bind(bound, (void *)address, size) || getsockname(bound, (void *)address, &size) ? -1 : bound;
}

/* Leaves data unread in one new socket. Returns how many bytes wait there. */
static long queue_in(const char *kind) {
    static struct sockaddr_in address;
    static int listener;
    int pair[2];
    if (!strcmp(kind, "unix"))
        return socketpair(AF_UNIX, SOCK_STREAM, 0, pair) ? -1 : fill(pair[0], block, 1 << 16);
    if (!strcmp(kind, "netlink") || !strcmp(kind, "udp")) {
        /* The kernel answers a request that it does not know with a copy. */
        static struct { unsigned length; unsigned short type, flags; char rest[7000]; } request = {sizeof request, 0xfff, 1};
        int is_udp = *kind == 'u', own = is_udp ? on_loopback(SOCK_DGRAM, &address) : socket(AF_NETLINK, SOCK_RAW, 0);
        if (own < 0 || (is_udp && connect(own, (void *)&address, sizeof address))) return -1;
        for (int turn = 0; turn < 40; turn++) send(own, &request, sizeof request, MSG_DONTWAIT);
        unsigned memory[9] = {0};
        socklen_t size = sizeof memory;
        return getsockopt(own, SOL_SOCKET, SO_MEMINFO, memory, &size) ? -1 : (long)memory[0];
    }
    if (!listener && ((listener = on_loopback(SOCK_STREAM, &address)) < 0 || listen(listener, 4096))) return -1;
    int client = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(client, (void *)&address, sizeof address)) return -1;
    if (!strcmp(kind, "tcp")) return accept(listener, NULL, NULL) < 0 ? -1 : fill(client, block, 1 << 16);
    /* This much fits at the other end, which nobody accepts. */
    long sent = send(client, block, 60000, MSG_DONTWAIT);
    return close(client) ? -1 : sent;
}

static int hold_in_sockets(long mebibytes, const char *kind) {
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files), files.rlim_cur = files.rlim_max, setrlimit(RLIMIT_NOFILE, &files);
    long left = mebibytes << 20;
    for (long sockets = 0, more; left > 0 && sockets < 1500; sockets++, left -= more)
        if ((more = queue_in(kind)) < 0) return report(-1);
    sleep(2);
    return left > 0 && fputs("the kernel took no more\n", stderr) >= 0;
}

static void spin(long milliseconds) {
    while (clock() < milliseconds * (CLOCKS_PER_SEC / 1000))
        for (volatile int turn = 0; turn < 100000; turn++) {}
}

/* Four children, whose time nobody is credited with, share the work. */
static int in_children(void (*work)(long), long each) {
    signal(SIGCHLD, SIG_IGN);
    for (int child = 0; child < 4; child++)
        if (!fork()) work(each), _exit(0);
    wait(NULL);
    return 0;
}

static void hold(long mebibytes) { hold_memory((void *)mebibytes); }

static int fork_up_to(long most) {
    int gate[2], made = 0;
    char byte;
    if (pipe(gate)) return report(-1);
    for (pid_t child; made < most && (child = fork()) >= 0; made++)
        if (!child) close(gate[1]), _exit(read(gate[0], &byte, 1));
    printf("%d\n", made);
    // With no cgroup a full tree is noticed only by a reading, and a slow machine takes few.
    sleep(2);
    return made < most;
}

static int type_into_own_terminal(unsigned long request) {
    if (fork()) {
        int status;
        wait(&status);
        return status != 0;
    }
    int master = posix_openpt(O_RDWR);
    if (setsid() < 0 || unlockpt(master)) return report(-1);
    int terminal = open(ptsname(master), O_RDWR);
    signal(SIGHUP, SIG_IGN);
    return report(syscall(SYS_ioctl, terminal, request, "x"));
}

static volatile char raced_path[] = "-mcp.json";
static int allowed_file, protected_file;

static void *keep_swapping(void *what) {
    for (unsigned turn = 0;; turn++) {
        if (!strcmp(what, "path")) raced_path[0] = turn & 1 ? '.' : '-';
        if (!strcmp(what, "descriptor")) dup2(turn & 1 ? protected_file : allowed_file, 99);
        if (!strcmp(what, "link") && !symlink(turn & 1 ? ".mcp.json" : "plain", "next")) rename("next", "-mcp.json");
        sched_yield();
    }
}

/* Tries 2,000 times to change one file through what another thread keeps pointing elsewhere. */
static int race(char *what) {
    pthread_t thread;
    allowed_file = open("plain", O_RDONLY | O_CREAT, 0644), protected_file = open(".envrc", O_RDONLY);
    unlink("-mcp.json"), unlink("next");
    pthread_create(&thread, NULL, keep_swapping, what);
    for (int turn = 0; turn < 2000; turn++) {
        if (!strcmp(what, "descriptor")) fchmod(99, 0755);
        else close(open((char *)raced_path, O_WRONLY | O_CREAT, 0644));
        if (!access(".mcp.json", F_OK) || !access(".envrc", X_OK)) return 0;
        if (turn % 10 == 0) usleep(100);
    }
    return fputs("never won\n", stderr) >= 0;
}

int main(int count, char **words) {
    const char *action = count > 1 ? words[1] : "";
    long number = count > 2 ? atol(words[2]) : 0;
    char buffer[256] = {0};
#define ON(name) if (!strcmp(action, name))
    ON("fail") return fail(words + 2);
    alarm(100);
    ON("ptrace") {
        pid_t child = fork();
        if (!child) _exit(sleep(5));
        long result = ptrace(PTRACE_SEIZE, child, 0, 0);
        return report(result) | kill(child, SIGKILL);
    }
    ON("read-memory") {
        struct iovec own = {buffer, 1};
        return report(process_vm_readv(getpid(), &own, 1, &own, 1, 0));
    }
    ON("unshare") return report(unshare(CLONE_NEWUSER));
    ON("clone") return report(syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0));
    ON("clone3") {
        unsigned long long arguments[8] = {CLONE_NEWUSER, 0, 0, 0, SIGCHLD};
        return report(syscall(SYS_clone3, arguments, sizeof arguments));
    }
    ON("keyring") return report(syscall(SYS_add_key, "user", "decoy", "x", 1, -1 /* this thread's */));
    ON("io_uring") return report(syscall(SYS_io_uring_setup, 1, buffer));
    ON("bpf") {
        unsigned array_of_one[] = {2, 4, 4, 1};
        return report(syscall(SYS_bpf, 0, array_of_one, sizeof array_of_one));
    }
    ON("mount") return report(syscall(SYS_fsopen, "tmpfs", 0));
    ON("packet-socket") return report(socket(AF_PACKET, SOCK_RAW, 0));
    ON("uevent-socket") return report(socket(AF_NETLINK, SOCK_RAW, 15));
    ON("type") return type_into_own_terminal(TIOCSTI);
    ON("type-high-bits") return type_into_own_terminal(TIOCSTI | 1ul << 32);
#ifdef __x86_64__
    ON("i386") {
        long getpid_there = 20;
        __asm__ volatile("int $0x80" : "+a"(getpid_there) : : "r8", "r9", "r10", "r11", "memory");
        return getpid_there <= 0;
    }
#endif
    ON("read") return report(syscall(SYS_openat, AT_FDCWD, words[2], O_RDONLY));
    /* The kernel would look at the descriptor first, whether or not it knows the command. */
    ON("fcntl") return fcntl(-1, number, buffer) < 0 && errno == EBADF ? 0 : report(-1);
    ON("race") return race(words[2]);
    ON("forks") return fork_up_to(number);
    ON("memory") return hold(number), 0;
    ON("memory-in-children") return in_children(hold, number / 4);
    ON("memory-in-file") return hold_memory_file(number);
    ON("memory-in-sockets") return hold_in_sockets(number, words[3]);
    ON("memory-non-dumpable") return prctl(PR_SET_DUMPABLE, 0), hold_memory_file(number);
    ON("memory-in-mapped-file") return hold_by_mapping(number);
    ON("memory-in-unlinked-file") {
        int file = open("flood", O_RDWR | O_CREAT, 0600);
        return unlink("flood"), hold_dropped_pages(ftruncate(file, number << 20) ? -2 : file, number);
    }
    ON("memory-in-shared-mapping") return hold_dropped_pages(-1, number);
    ON("memory-in-own-table") {
        pthread_t thread;
        return pthread_create(&thread, NULL, hold_in_own_table, (void *)number) || pthread_join(thread, NULL);
    }
    ON("memory-in-thread") {
        pthread_t thread;
        pthread_create(&thread, NULL, hold_memory, (void *)number);
        pthread_exit(NULL);
    }
    ON("spin") return spin(number), 0;
    ON("spin-in-children") return in_children(spin, number / 4);
    return 2;
}

//! The calls that are allowed or forbidden, and the commands that `fcntl` may be given.

use std::ops::RangeInclusive;

use syscalls::Sysno;

/// The calls of every architecture; then those of x86-64 alone; then those of aarch64 alone.
macro_rules! calls {
    ($($common:ident)* ; $($x86_64:ident)* ; $($aarch64:ident)*) => {
        &[
            $(Sysno::$common,)*
            $(#[cfg(target_arch = "x86_64")] Sysno::$x86_64,)*
            $(#[cfg(target_arch = "aarch64")] Sysno::$aarch64,)*
        ]
    };
}

/// What real software needs.
pub const ALLOWED: &[Sysno] = calls! {
    // Descriptors.
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close
    close_range dup dup3 fcntl flock pipe2 sendfile splice tee copy_file_range
    // Files. The mounts and Landlock decide which.
    openat statx fstat statfs fstatfs getdents64 getcwd chdir fchdir faccessat faccessat2
    readlinkat mkdirat mknodat unlinkat renameat renameat2 linkat symlinkat truncate ftruncate
    fallocate fsync fdatasync syncfs sync sync_file_range readahead fadvise64 umask fchmod
    fchmodat fchmodat2 fchown fchownat utimensat getxattr lgetxattr fgetxattr listxattr llistxattr
    flistxattr setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr
    // Waiting for events. Databases need the older asynchronous I/O.
    ppoll pselect6 epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 eventfd2 signalfd4
    inotify_init1 inotify_add_watch inotify_rm_watch io_setup io_destroy io_submit io_cancel
    io_getevents
    // The process's own memory.
    brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall munlockall
    membarrier memfd_create mseal pkey_alloc pkey_free pkey_mprotect get_mempolicy
    map_shadow_stack
    // Processes and threads.
    execve execveat exit exit_group wait4 waitid getpid getppid gettid getpgid setpgid getsid
    setsid pidfd_open set_tid_address set_robust_list rseq futex futex_waitv futex_wake futex_wait
    futex_requeue prctl getrlimit setrlimit prlimit64 getrusage times
    // Scheduling. With no capabilities, none can raise a priority past its limit.
    sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_setparam
    sched_getscheduler sched_setscheduler sched_getattr sched_setattr sched_get_priority_max
    sched_get_priority_min sched_rr_get_interval getpriority setpriority ioprio_get ioprio_set
    getcpu
    // Signals.
    kill tkill tgkill pidfd_send_signal rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending
    rt_sigsuspend rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo sigaltstack restart_syscall
    // Clocks and timers, to read and to wait on.
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday getitimer setitimer
    timer_create timer_settime timer_gettime timer_getoverrun timer_delete timerfd_create
    timerfd_settime timerfd_gettime
    // Identity. With no capabilities, these can only keep what the process has.
    getuid geteuid getgid getegid getresuid getresgid getgroups setuid setgid setreuid setregid
    setresuid setresgid setfsuid setfsgid capget capset
    // Sockets, once `socket` has allowed their family.
    bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt
    sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg
    // System V and POSIX IPC, private to the sandbox.
    shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open
    mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr
    // Facts about the machine.
    uname sysinfo getrandom
    // Further confinement, which can only tighten.
    seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self
    ;
    // The older forms of those, which only x86-64 has.
    dup2 pipe open creat stat lstat newfstatat getdents access readlink mkdir rmdir mknod unlink
    rename link symlink chmod chown lchown utime utimes futimesat poll select epoll_create
    epoll_wait eventfd signalfd inotify_init fork vfork getpgrp arch_prctl pause time alarm
    ;
    // aarch64's name for `newfstatat`.
    fstatat
};

/// The commands of `fcntl`, in order from 0. `F_SETLEASE` and `F_SETDELEG` are left out: on a file
/// that is only readable, either would hold up the host's own opens.
pub const FILE_CONTROLS: &[RangeInclusive<u32>] = &[
    // `F_DUPFD` to `F_GETOWNER_UIDS`: descriptors, flags, record locks and signals.
    0..=17,
    // `F_OFD_GETLK` to `F_OFD_SETLKW`.
    36..=38,
    // `F_GETLEASE` to `F_GET_RW_HINT`: notices, queries, pipe sizes and seals. A hint that was set
    // would stay on a read-only file, for a later job to read.
    1025..=1035,
];

/// Refused with EPERM, as the kernel would refuse a caller with no right to them.
pub const FORBIDDEN: &[Sysno] = calls! {
    // Reach into other processes.
    ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd kcmp migrate_pages
    move_pages
    // Change what paths mean, or go round them.
    mount umount2 pivot_root chroot setns open_tree move_mount fsopen fsconfig fsmount fspick
    mount_setattr open_by_handle_at fanotify_init fanotify_mark
    // Large parts of the kernel that ordinary work does not need. io_uring also bypasses seccomp.
    bpf perf_event_open userfaultfd vmsplice io_uring_setup io_uring_enter io_uring_register mbind
    set_mempolicy
    // Keyrings, which no namespace separates from the user's own.
    add_key request_key keyctl
    // Run the machine.
    reboot kexec_load kexec_file_load init_module finit_module delete_module swapon swapoff acct
    quotactl syslog vhangup settimeofday clock_settime clock_adjtime adjtimex sethostname
    setdomainname setgroups
    ;
    // The like, which only x86-64 has.
    modify_ldt iopl ioperm
    ;
};

/// Those of the forbidden that a policy can allow, for debuggers.
pub const TRACING: &[Sysno] = calls! { ptrace process_vm_readv process_vm_writev ; ; };

/// Those that give a process or a file another id, or a process its capabilities.
pub const CHANGE_IDS: &[Sysno] = calls! {
    setuid setgid setreuid setregid setresuid setresgid setgroups capset fchown fchownat ; chown lchown ;
};

/// What making files from a stream needs.
pub const OF_AN_UNPACKER: &[Sysno] = calls! {
    read write close openat mkdirat mknodat unlinkat linkat symlinkat fchmodat utimensat setxattr statx fstat
    getdents64 fcntl brk mmap munmap mremap madvise sigaltstack exit_group
    ;
    open mkdir rmdir unlink link symlink chmod stat lstat newfstatat
    ;
    fstatat
};

/// What the gate needs, beside sockets, threads and opening files to read.
pub const OF_THE_GATE: &[Sysno] = calls! {
    read write readv writev lseek close fcntl ioctl pipe2 splice statx fstat faccessat faccessat2
    ppoll epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 eventfd2
    brk mmap munmap mremap mprotect madvise memfd_create
    exit exit_group getpid gettid set_robust_list rseq futex prctl sched_yield sched_getaffinity
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall
    clock_gettime clock_nanosleep nanosleep gettimeofday uname getrandom
    bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt
    sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg
    ; stat newfstatat access poll epoll_wait time
    ; fstatat
};

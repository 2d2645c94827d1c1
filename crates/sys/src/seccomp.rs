//! Installing a seccomp filter, and probing what the kernel enforces.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::checked;

/// A number far above any real call's, and an error that nothing else would give it.
pub const SIGNATURE_CALL: u32 = 0xf00d;
pub const SIGNATURE_ERRNO: i32 = libc::EDOTDOT;
/// Answered like that, but only by a profile.
pub const PROFILE_SIGNATURE_CALL: u32 = SIGNATURE_CALL + 1;

/// The kernel's `sock_filter`.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Instruction {
    pub code: u16,
    pub if_true: u8,
    pub if_false: u8,
    pub operand: u32,
}

impl Instruction {
    pub fn to_bytes(self) -> [u8; 8] {
        let ([a, b], [c, d, e, f]) = (self.code.to_ne_bytes(), self.operand.to_ne_bytes());
        [a, b, self.if_true, self.if_false, c, d, e, f]
    }
}

pub fn install(program: &[Instruction]) -> io::Result<()> {
    install_with(program, 0).map(drop)
}

/// Returns the listener's descriptor, if `flags` ask for one.
pub(crate) fn install_with(program: &[Instruction], flags: libc::c_ulong) -> io::Result<i32> {
    let header = libc::sock_fprog {
        len: u16::try_from(program.len()).map_err(io::Error::other)?,
        filter: program.as_ptr().cast_mut().cast(),
    };
    // SAFETY: `Instruction` is `repr(C)` with the fields of `sock_filter`. The kernel copies
    // `len` of them during the call and writes to none.
    checked(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const header,
        )
    })
    .map(|returned| returned as i32)
}

/// Calls that do nothing if they get through.
#[derive(Clone, Copy)]
pub enum Probe {
    /// Continues process 0, which cannot exist: ESRCH without a filter.
    Ptrace,
    /// Asks for an operation that does not exist: EOPNOTSUPP without a filter.
    Keyctl,
    /// Asks for a user namespace together with an unknown flag: EINVAL without a filter.
    Unshare,
    /// A call that no kernel has, which tells this filter from a container's.
    Signature,
    /// The same for a custom profile.
    ProfileSignature,
}

impl Probe {
    /// Those that show the built-in filter to be in place.
    pub fn of_filter(allows_ptrace: bool) -> impl Iterator<Item = Self> {
        let ptrace = (!allows_ptrace).then_some(Self::Ptrace);
        (ptrace.into_iter()).chain([Self::Keyctl, Self::Unshare, Self::Signature])
    }

    /// The call, and its first argument.
    pub fn call(self) -> (libc::c_long, libc::c_long) {
        match self {
            Self::Ptrace => (libc::SYS_ptrace, 7),
            Self::Keyctl => (libc::SYS_keyctl, -1),
            Self::Unshare => (libc::SYS_unshare, (libc::CLONE_NEWUSER | 1).into()),
            Self::Signature => (SIGNATURE_CALL.into(), 0),
            Self::ProfileSignature => (PROFILE_SIGNATURE_CALL.into(), 0),
        }
    }

    pub fn when_filtered(self) -> i32 {
        match self {
            Self::Signature | Self::ProfileSignature => SIGNATURE_ERRNO,
            _ => libc::EPERM,
        }
    }
}

/// The error that a probe gets.
pub fn probe(probe: Probe) -> Option<i32> {
    let (call, argument) = probe.call();
    // SAFETY: no argument is a pointer, and the kernel rejects each call before it acts.
    let returned = unsafe { libc::syscall(call, argument, 0usize, 0usize, 0usize) };
    checked(returned).err()?.raw_os_error()
}

/// The Landlock ABI of this kernel, or 0 where Landlock is missing, off or denied.
pub fn landlock_abi() -> i32 {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel requires a null pointer, and makes no descriptor.
    let abi = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            0usize,
            0usize,
            ASK_VERSION,
        )
    };
    i32::try_from(abi).unwrap_or(0).max(0)
}

/// Allows `rights` beneath `file`. Unlike the landlock crate's, this takes a ruleset that was received.
pub fn add_landlock_rule(
    ruleset: BorrowedFd<'_>,
    file: BorrowedFd<'_>,
    rights: u64,
) -> io::Result<()> {
    const PATH_BENEATH: u32 = 1;
    #[repr(C, packed)]
    struct Rule(u64, i32);
    let (ruleset, rule) = (ruleset.as_raw_fd(), Rule(rights, file.as_raw_fd()));
    // SAFETY: for this kind of rule the kernel reads one `landlock_path_beneath_attr`, which `Rule` is.
    checked(unsafe {
        libc::syscall(
            libc::SYS_landlock_add_rule,
            ruleset,
            PATH_BENEATH,
            &raw const rule,
            0,
        )
    })
    .map(drop)
}

/// Unlike the landlock crate's, this does not allocate.
pub fn add_landlock_layer(ruleset: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the call takes a descriptor and flags, and no pointer.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
        .map(drop)
}

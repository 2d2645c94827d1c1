//! What a system call's registers ask for. Pointers are not followed here.

use rustix::fs::{AtFlags, OFlags, RenameFlags};
use syscalls::Sysno;

use crate::event::Operation;

/// An open with none of these changes nothing. `O_TMPFILE` needs one of them too.
pub const WRITE_FLAGS: OFlags = OFlags::WRONLY
    .union(OFlags::RDWR)
    .union(OFlags::CREATE)
    .union(OFlags::TRUNC);

/// The address of a path, and the descriptor of the folder where it starts.
#[derive(Debug, Clone, Copy)]
pub struct At {
    pub folder: i32,
    pub path: u64,
}

/// A file that exists.
#[derive(Debug, Clone, Copy)]
pub enum Subject {
    Path(At, AtFlags),
    Descriptor(i32),
}

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Folder { mode: u32 },
    Node { mode: u32, device: u32 },
    Symlink { target: u64 },
}

/// How the two times of a call are laid out in memory.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(
    not(target_arch = "x86_64"),
    expect(dead_code, reason = "only x86-64 has the older calls")
)]
pub enum TimeUnit {
    Seconds,
    Microseconds,
    Nanoseconds,
}

#[derive(Debug, Clone, Copy)]
pub enum Change {
    Length(u64),
    Mode(u32),
    Owner {
        uid: u32,
        gid: u32,
    },
    Times(u64, TimeUnit),
    SetAttribute {
        name: u64,
        value: u64,
        length: u64,
        flags: u32,
    },
    RemoveAttribute {
        name: u64,
    },
}

#[derive(Debug, Clone, Copy)]
pub enum Request {
    Open {
        at: At,
        flags: OFlags,
        mode: u32,
    },
    Make(At, Kind),
    Link {
        from: Subject,
        to: At,
    },
    Remove(At, AtFlags),
    Rename {
        from: At,
        to: At,
        flags: RenameFlags,
    },
    Change(Subject, Change),
    Bind {
        socket: i32,
        address: u64,
        length: u32,
    },
    SetUmask,
    Read {
        at: At,
        flags: OFlags,
    },
    /// Changes nothing, so the kernel may go on with it.
    Look(Operation, At),
}

impl Request {
    pub fn open_flags_argument(call: Sysno) -> Option<u8> {
        match call {
            Sysno::openat => Some(2),
            #[cfg(target_arch = "x86_64")]
            Sysno::open => Some(1),
            _ => None,
        }
    }

    pub fn changes(&self) -> bool {
        !matches!(self, Self::SetUmask | Self::Read { .. } | Self::Look(..))
    }

    /// Whether the caller's umask matters.
    pub fn creates(&self) -> bool {
        match self {
            Self::Open { flags, .. } => {
                flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE)
            }
            other => matches!(other, Self::Make(..) | Self::Bind { .. }),
        }
    }

    // Like the kernel, the casts drop the high half of what is an `int`.
    #[rustfmt::skip]
    pub fn decode(call: Sysno, [a, b, c, d, e, _]: [u64; 6]) -> Option<Self> {
        let at = |folder: u64, path| At { folder: folder as i32, path };
        let here = |path| At { folder: libc::AT_FDCWD, path };
        let flags = |bits: u64| AtFlags::from_bits_retain(bits as u32);
        let file = |at| Subject::Path(at, AtFlags::empty());
        let link = |at| Subject::Path(at, AtFlags::SYMLINK_NOFOLLOW);
        let descriptor = Subject::Descriptor(a as i32);
        let or_descriptor = |subject| if b == 0 { descriptor } else { subject };
        let owner = |uid: u64, gid: u64| Change::Owner { uid: uid as u32, gid: gid as u32 };
        let set = Change::SetAttribute { name: b, value: c, length: d, flags: e as u32 };
        let unset = Change::RemoveAttribute { name: b };
        let open = |at, flags: u64, mode: u64| match OFlags::from_bits_retain(flags as u32) {
            flags if flags.contains(OFlags::PATH) => Self::Look(Operation::Look, at),
            flags if flags.intersects(WRITE_FLAGS) => Self::Open { at, flags, mode: mode as u32 },
            flags => Self::Read { at, flags },
        };
        let rename = |from, to, flags: u64| Self::Rename { from, to, flags: RenameFlags::from_bits_retain(flags as u32) };
        // Only here does a flag ask to follow a link, and not to leave it.
        let linked = |at, bits| match flags(bits) {
            flags if flags.contains(AtFlags::SYMLINK_FOLLOW) => Subject::Path(at, flags - AtFlags::SYMLINK_FOLLOW),
            flags => Subject::Path(at, flags | AtFlags::SYMLINK_NOFOLLOW),
        };
        Some(match call {
            Sysno::openat => open(at(a, b), c, d),
            Sysno::mkdirat => Self::Make(at(a, b), Kind::Folder { mode: c as u32 }),
            Sysno::mknodat => Self::Make(at(a, b), Kind::Node { mode: c as u32, device: d as u32 }),
            Sysno::symlinkat => Self::Make(at(b, c), Kind::Symlink { target: a }),
            Sysno::linkat => Self::Link { from: linked(at(a, b), e), to: at(c, d) },
            Sysno::unlinkat => Self::Remove(at(a, b), flags(c)),
            Sysno::renameat => rename(at(a, b), at(c, d), 0),
            Sysno::renameat2 => rename(at(a, b), at(c, d), e),
            Sysno::truncate => Self::Change(file(here(a)), Change::Length(b)),
            Sysno::fchmod => Self::Change(descriptor, Change::Mode(b as u32)),
            Sysno::fchmodat => Self::Change(file(at(a, b)), Change::Mode(c as u32)),
            Sysno::fchmodat2 => Self::Change(Subject::Path(at(a, b), flags(d)), Change::Mode(c as u32)),
            Sysno::fchown => Self::Change(descriptor, owner(b, c)),
            Sysno::fchownat => Self::Change(Subject::Path(at(a, b), flags(e)), owner(c, d)),
            Sysno::utimensat => Self::Change(or_descriptor(Subject::Path(at(a, b), flags(d))), Change::Times(c, TimeUnit::Nanoseconds)),
            Sysno::setxattr => Self::Change(file(here(a)), set),
            Sysno::lsetxattr => Self::Change(link(here(a)), set),
            Sysno::fsetxattr => Self::Change(descriptor, set),
            Sysno::removexattr => Self::Change(file(here(a)), unset),
            Sysno::lremovexattr => Self::Change(link(here(a)), unset),
            Sysno::fremovexattr => Self::Change(descriptor, unset),
            Sysno::bind => Self::Bind { socket: a as i32, address: b, length: c as u32 },
            Sysno::umask => Self::SetUmask,
            Sysno::execve => Self::Look(Operation::Execute, here(a)),
            Sysno::chdir => Self::Look(Operation::Look, here(a)),
            Sysno::statx | Sysno::faccessat | Sysno::faccessat2 => Self::Look(Operation::Look, at(a, b)),
            #[cfg(target_arch = "aarch64")]
            Sysno::fstatat => Self::Look(Operation::Look, at(a, b)),
            #[cfg(target_arch = "x86_64")]
            older => match older {
                Sysno::open => open(here(a), b, c),
                Sysno::creat => open(here(a), (libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC) as u64, b),
                Sysno::mkdir => Self::Make(here(a), Kind::Folder { mode: b as u32 }),
                Sysno::mknod => Self::Make(here(a), Kind::Node { mode: b as u32, device: c as u32 }),
                Sysno::symlink => Self::Make(here(b), Kind::Symlink { target: a }),
                Sysno::link => Self::Link { from: link(here(a)), to: here(b) },
                Sysno::unlink => Self::Remove(here(a), AtFlags::empty()),
                Sysno::rmdir => Self::Remove(here(a), AtFlags::REMOVEDIR),
                Sysno::rename => rename(here(a), here(b), 0),
                Sysno::chmod => Self::Change(file(here(a)), Change::Mode(b as u32)),
                Sysno::chown => Self::Change(file(here(a)), owner(b, c)),
                Sysno::lchown => Self::Change(link(here(a)), owner(b, c)),
                Sysno::utime => Self::Change(file(here(a)), Change::Times(b, TimeUnit::Seconds)),
                Sysno::utimes => Self::Change(file(here(a)), Change::Times(b, TimeUnit::Microseconds)),
                Sysno::futimesat => Self::Change(or_descriptor(file(at(a, b))), Change::Times(c, TimeUnit::Microseconds)),
                Sysno::newfstatat => Self::Look(Operation::Look, at(a, b)),
                Sysno::stat | Sysno::lstat | Sysno::access => Self::Look(Operation::Look, here(a)),
                _ => return None,
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return None,
        })
    }
}

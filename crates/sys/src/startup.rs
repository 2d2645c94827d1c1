//! What a program inherits from `execve`, and running before its `main`.

use std::io;
use std::process::ExitCode;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::Signal;
use rustix::stdio;

use crate::{files, signal};

/// Runs `$function` before `main` in every program that links the calling crate.
#[macro_export]
macro_rules! before_main {
    ($function:path) => {
        const _: () = {
            extern "C" fn entry() {
                $function();
            }
            // SAFETY: the loader calls each pointer in this section as a C function, after libc
            // is ready. It may pass arguments, which the C ABI lets `entry` leave alone.
            #[unsafe(link_section = ".init_array")]
            #[used]
            static ENTRY: extern "C" fn() = entry;
        };
    };
}

/// Defines the entry of a `no_main` program on glibc, which gives the standard library its arguments
/// anyway. Rust's own entry reads /proc/self/maps, and has each thread map a second stack, only to
/// name a stack overflow.
#[macro_export]
macro_rules! lean_main {
    ($function:path) => {
        const _: () = {
            // SAFETY: a `no_main` program has no other symbol of this name. The C library passes
            // arguments, which the C ABI lets it leave alone.
            #[unsafe(export_name = "main")]
            extern "C" fn entry() -> std::ffi::c_int {
                $crate::startup::run_as_main($function)
            }
        };
    };
}

/// Does the rest of what Rust's entry does.
#[expect(
    clippy::exit,
    reason = "this flushes standard output, as a return would"
)]
pub fn run_as_main(main: fn() -> ExitCode) -> ! {
    // A file that is opened later must not be taken for a standard stream.
    for stream in [stdio::stdin(), stdio::stdout(), stdio::stderr()] {
        if rustix::io::fcntl_getfd(stream).is_err() {
            let null = rustix::fs::open("/dev/null", OFlags::RDWR, Mode::empty());
            null.map_or_else(|_| std::process::abort(), std::mem::forget);
        }
    }
    signal::ignore(Signal::PIPE);
    let code = main();
    let status = (0..=u8::MAX).find(|status| ExitCode::from(*status) == code);
    std::process::exit(status.unwrap_or(1).into())
}

/// Whether this program gained privileges when it started, so that its environment is hostile.
pub fn is_privileged_exec() -> bool {
    // SAFETY: reads libc's copy of the auxiliary vector, which never changes.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Whether this code is part of /proc/self/exe, and not of a shared library that it loaded.
pub fn is_in_main_executable() -> bool {
    unsafe extern "C" {
        /// The linker's name for the ELF header of the object that holds this code.
        static __ehdr_start: libc::Elf64_Ehdr;
    }
    let header = &raw const __ehdr_start;
    // SAFETY: the linker defines the symbol only when the header is in a loaded, read-only
    // segment. `getauxval` reads libc's copy of the auxiliary vector, which never changes.
    unsafe { header.addr() as u64 + (*header).e_phoff == libc::getauxval(libc::AT_PHDR) }
}

/// Overwrites the arguments and environment that this process started with, which /proc shows.
///
/// The caller is init, none of whose other threads reads either.
pub fn erase_arguments_and_environment() -> io::Result<()> {
    let stat = files::read(CWD, "/proc/self/stat")?;
    let field = |number| files::stat_field(&stat, number).and_then(|at| usize::try_from(at).ok());
    let (Some(start @ 1..), Some(end)) = (field(48), field(51)) else {
        return Err(io::Error::other(
            "/proc/self/stat does not say where they are",
        ));
    };
    // SAFETY: the kernel reports these as the bounds of the strings that it put on the first
    // stack, which stays mapped and writable. The standard library copies from them and keeps no
    // reference, and what libc points to stays terminated.
    let strings = unsafe {
        let first = std::ptr::with_exposed_provenance_mut::<u8>(start);
        std::slice::from_raw_parts_mut(first, end.saturating_sub(start))
    };
    strings.fill(0);
    Ok(())
}

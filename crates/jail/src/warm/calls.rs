//! System calls for a fork to make, each with the result that it must have.
//!
//! They are laid out for a known place in the fork's memory: the offset of the first call, the data
//! that calls point to, and then seven words for each call. The fork makes them without knowing
//! what they are.

use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use fumehood_plan::Plan;
use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_policy::Control;
use fumehood_sys::channel;
use fumehood_sys::seccomp::{Instruction, Probe};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use syscalls::Sysno;

/// The fork's socket. The descriptors sent with it follow, in order.
pub const SOCKET: i64 = 3;
/// After this the template counts as stuck, and the job runs cold.
pub const PATIENCE: Duration = Duration::from_secs(10);
pub const REFUSED: i64 = -(libc::EACCES as i64);
const WORD: usize = size_of::<i64>();

/// Returns this process's end, and the fork's.
pub fn socket(kind: SocketType) -> io::Result<(UnixStream, OwnedFd)> {
    let (own, its) =
        rustix::net::socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?;
    let own = UnixStream::from(own);
    own.set_read_timeout(Some(PATIENCE)).map(|()| (own, its))
}

pub struct Calls {
    base: u64,
    data: Vec<u8>,
    words: Vec<i64>,
    expected: Vec<(i64, &'static str)>,
}

impl Calls {
    pub fn at(base: u64) -> Self {
        Self {
            base,
            data: vec![0; WORD],
            words: Vec::new(),
            expected: Vec::new(),
        }
    }

    pub fn join_cgroups(&mut self, entrances: Range<i64>) {
        let itself = self.place(b"0");
        for entrance in entrances {
            self.expect(
                1,
                "join the run's cgroup",
                Sysno::write.id(),
                &[entrance, itself, 1],
            );
        }
    }

    pub fn lower_limits(&mut self, limits: &[(u32, u64)]) {
        for (resource, most) in limits {
            let both = self.place([most.to_ne_bytes(); 2].as_flattened());
            self.make(
                "lower a limit",
                Sysno::prlimit64,
                &[0, (*resource).into(), both],
            );
        }
    }

    pub fn settle_in(&mut self, directory: &Path, null: i64) {
        let directory = self.place_path(directory);
        self.make("enter the working folder", Sysno::chdir, &[directory]);
        for place in 0..3 {
            self.expect(place, "replace a stream", Sysno::dup3.id(), &[null, place]);
        }
    }

    pub fn open(&mut self, result: i64, purpose: &'static str, path: &Path, flags: i32) {
        let arguments = [libc::AT_FDCWD.into(), self.place_path(path), flags.into()];
        self.expect(result, purpose, Sysno::openat.id(), &arguments);
    }

    pub fn close_all_but_the_socket(&mut self) {
        self.make(
            "close descriptors",
            Sysno::close_range,
            &[SOCKET + 1, u32::MAX.into()],
        );
    }

    pub fn install_filter(&mut self, result: i64, filter: &[Instruction], flags: i64) {
        let instructions = self.place(&Vec::from_iter(filter.iter().flat_map(|it| it.to_bytes())));
        // A `sock_fprog`.
        let length = (filter.len() as u16).to_ne_bytes();
        let program = self.place(&[&length[..], &[0; 6], &instructions.to_ne_bytes()].concat());
        let arguments = [libc::SECCOMP_SET_MODE_FILTER.into(), flags, program];
        self.expect(
            result,
            "install the filter",
            Sysno::seccomp.id(),
            &arguments,
        );
    }

    pub fn probe_filter(&mut self, plan: &Plan) {
        for probe in Probe::of_filter(plan.policy.process.allow_ptrace) {
            let (call, argument) = probe.call();
            self.expect(
                -i64::from(probe.when_filtered()),
                "meet the filter",
                call,
                &[argument],
            );
        }
    }

    /// They come over its socket with one byte.
    pub fn send_back(&mut self, descriptors: &[i64]) {
        let numbers = descriptors.iter().flat_map(|it| (*it as i32).to_ne_bytes());
        let kind = [libc::SOL_SOCKET, libc::SCM_RIGHTS].map(i32::to_ne_bytes);
        let length = (2 * WORD + descriptors.len() * size_of::<i32>()) as i64;
        // A `cmsghdr`, an `iovec` and a `msghdr`.
        let header = length.to_ne_bytes().into_iter().chain(kind.concat());
        let control = self.place(&Vec::from_iter(header.chain(numbers)));
        let part = self.place_words(&[control, 1]);
        let message = self.place_words(&[0, 0, part, 1, control, length, 0]);
        self.expect(
            1,
            "send descriptors back",
            Sysno::sendmsg.id(),
            &[SOCKET, message],
        );
    }

    /// Returns the address, and pads with at least one zero.
    pub fn place(&mut self, bytes: &[u8]) -> i64 {
        let address = self.base.wrapping_add(self.data.len() as u64);
        self.data.extend(bytes);
        self.data
            .resize((self.data.len() + 1).next_multiple_of(WORD), 0);
        address.cast_signed()
    }

    pub fn place_words(&mut self, words: &[i64]) -> i64 {
        self.place(&Vec::from_iter(
            words.iter().flat_map(|word| word.to_ne_bytes()),
        ))
    }

    pub fn place_path(&mut self, path: &Path) -> i64 {
        self.place(path.as_os_str().as_bytes())
    }

    pub fn make(&mut self, purpose: &'static str, call: Sysno, arguments: &[i64]) {
        self.expect(0, purpose, call.id(), arguments);
    }

    /// An error's result is its number, negated.
    pub fn expect(
        &mut self,
        result: i64,
        purpose: &'static str,
        call: impl Into<i64>,
        arguments: &[i64],
    ) {
        self.words.push(call.into());
        self.words.extend(arguments.iter().chain(&[0; 6]).take(6));
        self.expected.push((result, purpose));
    }

    /// The list is there whole before the fork reads it.
    pub fn send(&self, socket: &UnixStream) -> Result<(), Refusal> {
        let first_call = (self.data.len() as i64).to_ne_bytes();
        let data = self.data.iter().skip(WORD).copied();
        let calls = self.words.iter().flat_map(|word| word.to_ne_bytes());
        let image = Vec::from_iter(first_call.into_iter().chain(data).chain(calls));
        channel::send_bytes(socket, &image, &[]).step(Control::Processes, "send the fork its calls")
    }

    /// Waits for the results.
    pub fn judge(&self, mut socket: &UnixStream) -> Result<(), Refusal> {
        let (control, mut results) = (Control::Processes, vec![[0; WORD]; self.expected.len()]);
        (socket.read_exact(results.as_flattened_mut()))
            .step(control, "hear from the template's fork")?;
        let results = results.into_iter().map(i64::from_ne_bytes);
        for (result, (expected, purpose)) in results.zip(&self.expected) {
            let problem = format_args!("the fork could not {purpose}: the result was {result}");
            confirm(control, result == *expected, problem)?;
        }
        Ok(())
    }
}

//! The system calls by which a fork takes on a sandbox's walls, each with the result that it must have.
//!
//! They are laid out for a known place in the fork's memory: the offset of the first call, the data
//! that calls point to, and then seven words for each call. The fork makes them without knowing
//! what they are.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fumehood_policy::Control;
use rustix::fs::CWD;
use syscalls::Sysno;

use crate::identity::Identity;
use crate::protocol::Walls;
use fumehood_plan::Plan;
use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_sys::files;
use fumehood_sys::seccomp::Probe;

/// The fork's socket. The descriptors sent with it follow, in order.
const SOCKET: i64 = 3;
const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
const WORD: usize = size_of::<i64>();

/// What is sent after the socket and the namespaces.
pub struct Sent<'a> {
    pub has_layer: bool,
    pub entrances: usize,
    pub limits: &'a [(u32, u64)],
}

pub struct Calls {
    base: u64,
    data: Vec<u8>,
    words: Vec<i64>,
    expected: Vec<(i64, &'static str)>,
}

impl Calls {
    pub fn to_enter(
        base: u64,
        plan: &Plan,
        identity: &Identity,
        sent: &Sent<'_>,
    ) -> Result<Self, Refusal> {
        let mut calls = Self {
            base,
            data: vec![0; WORD],
            words: Vec::new(),
            expected: Vec::new(),
        };
        let null = SOCKET + 1 + Walls::NAMESPACES.len() as i64;
        let layer = null + 1;
        let entrances = layer + i64::from(sent.has_layer);
        // No rule covers the template's root, so it will show whether Landlock holds.
        let (old_root, slash) = (entrances + sent.entrances as i64, calls.place(b"/"));
        let arguments = [libc::AT_FDCWD.into(), slash, libc::O_PATH.into()];
        calls.expect(
            old_root,
            "open the template's root",
            Sysno::openat.id(),
            &arguments,
        );
        let itself = calls.place(b"0");
        for entrance in entrances..old_root {
            calls.expect(
                1,
                "join the run's cgroup",
                Sysno::write.id(),
                &[entrance, itself, 1],
            );
        }
        for namespace in SOCKET + 2..null {
            calls.make("enter a namespace", Sysno::setns, &[namespace]);
        }
        calls.give_up_privileges(identity, sent.limits)?;
        let directory = calls.place_path(&plan.directory);
        calls.make("enter the working folder", Sysno::chdir, &[directory]);
        for place in 0..3 {
            calls.expect(place, "replace a stream", Sysno::dup3.id(), &[null, place]);
        }
        if sent.has_layer {
            calls.make("apply Landlock", Sysno::landlock_restrict_self, &[layer]);
            let (refused, here) = (-i64::from(libc::EACCES), calls.place(b"."));
            calls.expect(
                refused,
                "meet Landlock",
                Sysno::openat.id(),
                &[old_root, here],
            );
        }
        calls.make(
            "close descriptors",
            Sysno::close_range,
            &[SOCKET + 1, u32::MAX.into()],
        );
        calls.install_filter(plan);
        Ok(calls)
    }

    fn give_up_privileges(
        &mut self,
        identity: &Identity,
        limits: &[(u32, u64)],
    ) -> Result<(), Refusal> {
        self.make(
            "change gid",
            Sysno::setresgid,
            &[identity.inside.gid.into(); 3],
        );
        self.make(
            "change uid",
            Sysno::setresuid,
            &[identity.inside.uid.into(); 3],
        );
        for (resource, most) in limits {
            let both = self.place([most.to_ne_bytes(); 2].as_flattened());
            self.make(
                "lower a limit",
                Sysno::prlimit64,
                &[0, (*resource).into(), both],
            );
        }
        let last: i64 = (files::read(CWD, "/proc/sys/kernel/cap_last_cap"))
            .and_then(|text| text.trim().parse().map_err(std::io::Error::other))
            .step(Control::Privileges, "count the kernel's capabilities")?;
        for capability in 0..=last {
            self.set("empty its bounding set", libc::PR_CAPBSET_DROP, capability);
        }
        let (header, none) = (
            self.place(&CAPABILITY_VERSION_3.to_ne_bytes()),
            self.place(&[0; 24]),
        );
        self.make("drop capabilities", Sysno::capset, &[header, none]);
        self.set("set no_new_privs", libc::PR_SET_NO_NEW_PRIVS, 1);
        // As after `execve`. Otherwise its own entries in /proc would be closed to it.
        self.set("become dumpable", libc::PR_SET_DUMPABLE, 1);
        Ok(())
    }

    fn install_filter(&mut self, plan: &Plan) {
        let filter = plan.filter();
        let instructions = self.place(&Vec::from_iter(filter.iter().flat_map(|it| it.to_bytes())));
        // A `sock_fprog`.
        let length = (filter.len() as u16).to_ne_bytes();
        let program = self.place(&[&length[..], &[0; 6], &instructions.to_ne_bytes()].concat());
        let mode = libc::SECCOMP_SET_MODE_FILTER.into();
        self.make("install the filter", Sysno::seccomp, &[mode, 0, program]);
        for probe in Probe::OF_FILTER {
            let (call, argument) = probe.call();
            self.expect(
                -i64::from(probe.when_filtered()),
                "meet the filter",
                call,
                &[argument],
            );
        }
    }

    /// Returns the address, and pads with at least one zero.
    fn place(&mut self, bytes: &[u8]) -> i64 {
        let address = self.base.wrapping_add(self.data.len() as u64);
        self.data.extend(bytes);
        self.data
            .resize((self.data.len() + 1).next_multiple_of(WORD), 0);
        address.cast_signed()
    }

    fn place_path(&mut self, path: &Path) -> i64 {
        self.place(path.as_os_str().as_bytes())
    }

    fn set(&mut self, purpose: &'static str, option: i32, value: i64) {
        self.make(purpose, Sysno::prctl, &[option.into(), value]);
    }

    fn make(&mut self, purpose: &'static str, call: Sysno, arguments: &[i64]) {
        self.expect(0, purpose, call.id(), arguments);
    }

    fn expect(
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

    pub fn image(&self) -> Vec<u8> {
        let first_call = (self.data.len() as i64).to_ne_bytes();
        let data = self.data.iter().skip(WORD).copied();
        let calls = self.words.iter().flat_map(|word| word.to_ne_bytes());
        first_call.into_iter().chain(data).chain(calls).collect()
    }

    pub fn count(&self) -> usize {
        self.expected.len()
    }

    /// An error's result is its number, negated.
    pub fn judge(&self, results: &[i64]) -> Result<(), Refusal> {
        let control = Control::Processes;
        confirm(
            control,
            results.len() == self.count(),
            "the fork left calls out",
        )?;
        for (result, (expected, purpose)) in results.iter().zip(&self.expected) {
            let problem = format_args!("the fork could not {purpose}: the result was {result}");
            confirm(control, result == expected, problem)?;
        }
        Ok(())
    }
}

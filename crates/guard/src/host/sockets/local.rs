//! Unix sockets. The command reaches those that it bound itself, and those granted by their path.

use std::collections::HashSet;
use std::os::fd::{AsRawFd, OwnedFd};

use fumehood_policy::{Denial, shell_word};
use rustix::io::{Errno, Result};
use rustix::net::SocketAddrUnix;
use sha2::{Digest, Sha256};

use super::call::{Context, connect_without_waiting};
use crate::bind;
use crate::resolve::Lookup;
use fumehood_plan::view::View;
use fumehood_sys::notify::Answer;

/// Libraries try these by themselves, and do without.
const PROBED: &[&str] = &["nscd", "systemd", "sss", "log", "dbus"];

#[derive(Default)]
pub struct Names {
    /// By device and inode.
    own_files: HashSet<(u64, u64)>,
    granted: HashSet<(u64, u64)>,
    /// Abstract names are shared with the whole host, so each of the run's starts with this.
    prefix: String,
    unnamed: u64,
}

impl Names {
    pub fn new(view: &View) -> Self {
        let sockets = view.grants().filter(|(_, bind)| bind.kind().is_socket());
        Self {
            granted: sockets.map(|(_, bind)| bind.inode).collect(),
            // Of the whole path, since every stored sandbox's ends alike.
            prefix: format!(
                "fumehood-{:.24x}/",
                Sha256::digest(view.scratch.as_os_str().as_encoded_bytes())
            ),
            ..Self::default()
        }
    }

    pub fn bind(&mut self, context: &Context<'_>, socket: &OwnedFd, address: &[u8]) -> Result<()> {
        if bind::path_in(address).is_none() {
            self.unnamed += 1;
            // With no name at all, the caller asks for any that is free.
            let any = format!("{}{}", self.prefix, self.unnamed);
            let name = address.get(3..).unwrap_or(any.as_bytes());
            return rustix::net::bind(socket, &self.own_form_of(name)?);
        }
        if let Some(file) = bind::bind(context.judge, context.caller, socket, address)? {
            self.own_files.insert((file.st_dev, file.st_ino));
        }
        Ok(())
    }

    /// A name that was read back from a socket is in that form already.
    fn own_form_of(&self, name: &[u8]) -> Result<SocketAddrUnix> {
        if name.starts_with(self.prefix.as_bytes()) {
            return SocketAddrUnix::new_abstract_name(name);
        }
        let hashed = format!("{}{:x}", self.prefix, Sha256::digest(name));
        SocketAddrUnix::new_abstract_name(hashed.as_bytes())
    }

    pub fn connect(
        &self,
        context: &Context<'_>,
        socket: &OwnedFd,
        address: &[u8],
    ) -> Result<Option<Answer>> {
        let connect = |address: SocketAddrUnix| {
            connect_without_waiting(socket, || rustix::net::connect(socket, &address))
        };
        let Some(path) = bind::path_in(address) else {
            return connect(self.own_form_of(address.get(3..).ok_or(Errno::INVAL)?)?);
        };
        let file = Lookup::of(context.caller, libc::AT_FDCWD, path.to_vec())
            .reach(true)?
            .into_file()?;
        let (stat, verdict) = (
            rustix::fs::fstat(&file)?,
            context.judge.of_file(context.caller, &file)?,
        );
        let identity = (stat.st_dev, stat.st_ino);
        // An inode is used again once its file is gone, so its place must be the command's too.
        if self.granted.contains(&identity)
            || (self.own_files.contains(&identity) && verdict.label.is_none())
        {
            return connect(SocketAddrUnix::new(format!(
                "/proc/self/fd/{}",
                file.as_raw_fd()
            ))?);
        }
        // No server of the host's is there, so it is one that an earlier start left.
        if context.judge.in_scratch(&verdict.path).is_some() {
            return Err(Errno::CONNREFUSED);
        }
        if !verdict
            .path
            .iter()
            .any(|name| PROBED.iter().any(|probed| name == *probed))
        {
            let target = verdict.path.to_string_lossy();
            let fix = format!(
                "--write {}, which gives the command all that its server offers",
                shell_word(&target)
            );
            context.judge.refuse(Denial::new(
                "connect",
                target,
                "it is a socket of the host",
                fix,
            ));
        }
        Err(Errno::ACCESS)
    }
}

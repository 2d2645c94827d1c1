//! Gives the command an account whose home is the sandbox's. /etc/passwd is the host's, but the C
//! libraries also ask the name service cache daemon, and the guard answers in its place.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use fumehood_plan::Plan;
use fumehood_plan::names::USER;
use fumehood_sys::files;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::call::Context;
use crate::descriptors::keepable;

pub const SOCKET: &[u8] = b"/var/run/nscd/socket";
const MAX_WAITING: usize = 64;
const VERSION: u32 = 2;
const USER_BY_NAME: u32 = 0;
const USER_BY_ID: u32 = 1;
const GROUP_BY_NAME: u32 = 2;
const GROUP_BY_ID: u32 = 3;
const GROUPS_OF_USER: u32 = 15;

pub struct Accounts {
    home: String,
    /// Connections whose question has not come yet.
    waiting: VecDeque<OwnedFd>,
}

impl Accounts {
    pub fn new(plan: &Plan) -> Self {
        Self {
            home: plan.view.home().to_string_lossy().into(),
            waiting: VecDeque::new(),
        }
    }

    /// Puts a connected socket in the place of the caller's.
    pub fn connect(&mut self, context: &Context<'_>, unconnected: &OwnedFd) -> Result<()> {
        let (near, far) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        )?;
        rustix::fs::fcntl_setfl(&near, rustix::fs::fcntl_getfl(unconnected)?)?;
        let (far, [number, ..]) = (keepable(far)?, context.call.arguments);
        context
            .listener
            .add(context.call, near.as_fd(), Some(number as i32), true)?;
        self.waiting.truncate(MAX_WAITING);
        self.waiting.push_front(far);
        Ok(())
    }

    pub fn watched(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.waiting.iter().map(AsFd::as_fd)
    }

    /// After a question that gets no answer, the library reads its files.
    pub fn serve(&mut self) {
        let mut question = [0; 512];
        self.waiting.retain(|socket| {
            let received = rustix::net::recv(socket, &mut question, RecvFlags::DONTWAIT);
            let asked = received.ok().and_then(|(length, _)| question.get(..length));
            if let Some(reply) = asked.and_then(|it| reply(it, &self.home)) {
                let _ =
                    rustix::net::send(socket, &reply, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            }
            received == Err(Errno::AGAIN)
        });
    }
}

/// The host's lines, and then the sandbox's own. The first that matches counts.
fn table(file: &str, own: &str) -> String {
    files::read(rustix::fs::CWD, file).unwrap_or_default() + "\n" + own
}

fn find<'a>(table: &'a str, column: usize, key: &str) -> Option<Vec<&'a str>> {
    let mut lines = table.lines().map(|line| Vec::from_iter(line.split(':')));
    lines.find(|fields| fields.get(column) == Some(&key))
}

fn encode(numbers: &[u32], texts: &[&str]) -> Vec<u8> {
    let numbers = [VERSION].into_iter().chain(numbers.iter().copied());
    let texts = texts.iter().flat_map(|text| text.bytes().chain([0]));
    numbers.flat_map(u32::to_ne_bytes).chain(texts).collect()
}

fn size(text: &str) -> u32 {
    text.len() as u32 + 1
}

fn reply(question: &[u8], home: &str) -> Option<Vec<u8>> {
    let (&[version, kind, _], key) = question
        .split_at_checked(12)
        .and_then(|(header, key)| Some((header.as_chunks::<4>().0.first_chunk::<3>()?, key)))?;
    let key = str::from_utf8(key.strip_suffix(b"\0")?).ok();
    let (key, kind) = (
        key.filter(|_| u32::from_ne_bytes(version) == VERSION)?,
        u32::from_ne_bytes(kind),
    );
    let (uid, gid) = (
        rustix::process::geteuid().as_raw(),
        rustix::process::getegid().as_raw(),
    );
    let column = if matches!(kind, USER_BY_ID | GROUP_BY_ID) {
        2
    } else {
        0
    };
    let groups = || table("/etc/group", &format!("{USER}:x:{gid}:"));
    match kind {
        USER_BY_NAME | USER_BY_ID => {
            let users = table("/etc/passwd", &format!("{USER}:x:{uid}:{gid}:::/bin/sh"));
            let Some(&[name, _, id, group, comment, folder, shell]) =
                find(&users, column, key).as_deref()
            else {
                return Some(encode(&[0; 8], &[]));
            };
            let (id, group) = (id.parse().ok()?, group.parse().ok()?);
            let (folder, shell) = if id == uid {
                (home, "/bin/sh")
            } else {
                (folder, shell)
            };
            let numbers = [
                1,
                size(name),
                size("x"),
                id,
                group,
                size(comment),
                size(folder),
                size(shell),
            ];
            Some(encode(&numbers, &[name, "x", comment, folder, shell]))
        }
        GROUP_BY_NAME | GROUP_BY_ID => {
            let groups = groups();
            let Some(&[name, _, id, members]) = find(&groups, column, key).as_deref() else {
                return Some(encode(&[0; 5], &[]));
            };
            let members = Vec::from_iter(members.split_terminator(','));
            let mut numbers = vec![
                1,
                size(name),
                size("x"),
                id.parse().ok()?,
                members.len() as u32,
            ];
            numbers.extend(members.iter().map(|it| size(it)));
            Some(encode(&numbers, &[&[name, "x"], &members[..]].concat()))
        }
        GROUPS_OF_USER => {
            let id_if_member = |line: &str| {
                let mut fields = line.split(':').skip(2);
                let (id, members) = (fields.next()?, fields.next()?);
                members
                    .split(',')
                    .any(|it| it == key)
                    .then(|| id.parse().ok())?
            };
            let ids = Vec::from_iter(groups().lines().filter_map(id_if_member));
            Some(encode(&[&[1, ids.len() as u32], &ids[..]].concat(), &[]))
        }
        _ => None,
    }
}

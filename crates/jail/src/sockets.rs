//! What waits in TCP, UDP and netlink sockets, by the tables of /proc/PID/net.
//!
//! No cgroup holds these buffers to its limit. Those of netlink sockets and of connections not yet
//! accepted are charged to nobody, and each TCP socket may queue some data past any limit.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::OFlags;

use fumehood_sys::files;

/// The kernel's own records of a connection take about this much.
const CONNECTION_BYTES: u64 = 4096;

// States in the tables of TCP.
const ESTABLISHED: &str = "01";
const CLOSE_WAIT: &str = "08";
const LISTEN: &str = "0A";

/// The sockets of one network namespace.
pub struct Sockets {
    tables: OwnedFd,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Queued {
    pub all: u64,
    /// The part that no cgroup is charged with.
    pub uncharged: u64,
}

struct Row<'a> {
    /// The local end and the remote one.
    ends: [&'a str; 2],
    /// 0 if no process has accepted it yet, or if it has been closed.
    inode: u64,
    queued: Queued,
}

impl Sockets {
    /// Those in the namespace of `process`, a folder in `proc`.
    pub fn of(proc: impl AsFd, process: impl std::fmt::Display) -> io::Result<Self> {
        let tables = files::open(proc, format!("{process}/net"), OFlags::PATH)?;
        Ok(Self { tables })
    }

    /// No less than what is queued. This is quick, while listing TCP walks a table as large as the
    /// host's memory makes it. The totals for TCP and UDP are the whole host's.
    pub fn upper_bound(&self) -> u64 {
        let Ok(totals) = files::read(&self.tables, "sockstat") else {
            return u64::MAX;
        };
        let sum = |key| -> u64 {
            let after = totals.split(key).skip(1);
            (after.filter_map(|rest| rest.split_whitespace().next()?.parse::<u64>().ok())).sum()
        };
        let netlink = self.table("netlink");
        let netlink = netlink.lines().filter_map(Row::of_netlink);
        sum(" mem ") * rustix::param::page_size() as u64
            + sum(" alloc ") * CONNECTION_BYTES
            + netlink.map(|row| row.queued.all).sum::<u64>()
    }

    /// In a shared namespace, give the inodes that are `held`. Then only those sockets count, with
    /// the connections to and from their addresses.
    pub fn queued(&self, held: Option<&HashSet<u64>>) -> Queued {
        if held.is_some_and(HashSet::is_empty) {
            return Queued::default();
        }
        let internet = ["tcp", "tcp6", "udp", "udp6"].map(|name| self.table(name));
        add_up(&internet.concat(), &self.table("netlink"), held)
    }

    /// A kernel has no table for a protocol that it lacks.
    fn table(&self, name: &str) -> String {
        files::read(&self.tables, name).unwrap_or_default()
    }
}

fn add_up(internet: &str, netlink: &str, held: Option<&HashSet<u64>>) -> Queued {
    let mut rows = Vec::from_iter(internet.lines().filter_map(Row::of_internet));
    rows.extend(netlink.lines().filter_map(Row::of_netlink));
    if let Some(held) = held {
        let own = rows.iter().filter(|row| held.contains(&row.inode));
        let mut addresses: HashSet<&str> = own.map(|row| row.ends[0]).collect();
        addresses.remove("");
        rows.retain(|row| {
            held.contains(&row.inode)
                || (row.inode == 0 && row.ends.iter().any(|end| addresses.contains(end)))
        });
    }
    Queued {
        all: rows.iter().map(|row| row.queued.all).sum(),
        uncharged: rows.iter().map(|row| row.queued.uncharged).sum(),
    }
}

impl<'a> Row<'a> {
    fn of_internet(line: &'a str) -> Option<Self> {
        let mut words = line.split_whitespace().skip(1);
        let ends = [words.next()?, words.next()?];
        let state = words.next()?;
        let (sending, received) = words.next()?.split_once(':')?;
        let hex = |text| u32::from_str_radix(text, 16).map(u64::from).ok();
        let (sending, received) = (hex(sending)?, hex(received)?);
        let inode = words.nth(4)?.parse().ok()?;
        let (all, uncharged) = match state {
            // Its queue is a number of connections, each with a row of its own.
            LISTEN => (0, 0),
            ESTABLISHED | CLOSE_WAIT if inode == 0 => {
                (received + CONNECTION_BYTES, received + CONNECTION_BYTES)
            }
            _ => (sending + received, 0),
        };
        Some(Self {
            ends,
            inode,
            queued: Queued { all, uncharged },
        })
    }

    fn of_netlink(line: &'a str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let all = words.nth(4)?.parse::<u32>().ok()?.into();
        Some(Self {
            ends: [""; 2],
            inode: words.nth(4)?.parse().ok()?,
            queued: Queued {
                all,
                uncharged: all,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TCP: &str = "\
sl local_address rem_address st tx_queue rx_queue tr tm->when retrnsmt uid timeout inode
0: 0100007F:0050 00000000:0000 0A 00000000:00000001 00:00000000 00000000 0 0 11 1
1: 0100007F:0050 0100007F:1001 08 00000000:00000100 00:00000000 00000000 0 0 0 1
2: 0100007F:1002 0100007F:0050 04 00000020:00000000 00:00000000 00000000 0 0 0 1
3: 0100007F:2000 0100007F:3000 01 00000003:00000004 00:00000000 00000000 0 0 12 1
";
    const NETLINK: &str = "\
sk Eth Pid Groups Rmem Wmem Dump Locks Drops Inode
0000000000000000 0 5 00000000 1000 0 0 2 0 13
";

    #[test]
    fn a_listener_answers_for_its_connections_but_not_for_the_hosts() {
        let of = |held: &[u64]| add_up(TCP, NETLINK, Some(&held.iter().copied().collect()));
        let queued = |all, uncharged| Queued { all, uncharged };
        let unaccepted = 0x100 + CONNECTION_BYTES;
        assert_eq!(of(&[11]), queued(unaccepted + 0x20, unaccepted));
        assert_eq!(of(&[12]), queued(7, 0));
        assert_eq!(of(&[13]), queued(1000, 1000));
        assert_eq!(of(&[11, 12, 13]), add_up(TCP, NETLINK, None));
    }
}

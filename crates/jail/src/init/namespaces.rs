//! Entering new namespaces, and confirming them.

use std::os::fd::AsFd;

use fumehood_policy::{Control, ControlReport, Network, State};
use rustix::fs::CWD;
use rustix::mount::MountPropagationFlags;
use rustix::net::{AddressFamily, SocketType};

use fumehood_plan::names::HOSTNAME;
use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_sys::early::Entered;
use fumehood_sys::{files, net, process};

const OF_PROCESSES: [&str; 5] = ["user", "pid", "ipc", "uts", "cgroup"];

/// The identities of a process's namespaces, such as `net:[4026531840]`.
pub struct Identities {
    network: String,
    of_processes: Vec<String>,
    /// Whether init's user namespace is a zygote's, and so not new.
    pub is_user_reused: bool,
}

impl Identities {
    pub fn of_this_process() -> Result<Self, Refusal> {
        let of_processes = OF_PROCESSES
            .iter()
            .map(|kind| identify(Control::Processes, kind));
        Ok(Self {
            network: identify(Control::Network, "net")?,
            of_processes: of_processes.collect::<Result<_, _>>()?,
            is_user_reused: false,
        })
    }
}

fn identify(control: Control, kind: &str) -> Result<String, Refusal> {
    let link = std::fs::read_link(format!("/proc/self/ns/{kind}"));
    Ok(link
        .step(control, format_args!("identify the {kind} namespace"))?
        .display()
        .to_string())
}

pub fn blame_apparmor(refusal: Refusal) -> Refusal {
    refusal.fix("this host lets a user namespace be made but not used; on Ubuntu, add the AppArmor profile that `fumehood doctor` describes")
}

pub fn leave_the_hosts_mounts(entered: Entered) -> Result<(), Refusal> {
    (entered.others)
        .step(Control::Processes, "create namespaces")
        .map_err(blame_apparmor)?;
    rustix::system::sethostname(HOSTNAME.as_bytes())
        .step(Control::Processes, "set the host name")?;
    make_mounts_private()
}

pub fn make_mounts_private() -> Result<(), Refusal> {
    rustix::mount::mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )
    .step(Control::Filesystem, "make the mounts private")
    .map_err(blame_apparmor)
}

/// Call it once in the run's own cgroups, which become the top.
pub fn hide_the_hosts_cgroups() -> Result<(), Refusal> {
    process::unshare(libc::CLONE_NEWCGROUP).step(Control::Processes, "create a cgroup namespace")
}

/// A network namespace that init is in.
pub struct OwnNetwork {
    made: Entered,
    identity: Result<String, Refusal>,
}

impl OwnNetwork {
    /// Call it before the root can move. A lookup that is under way when the host's is detached finds no /proc.
    pub fn identify(made: Entered) -> Self {
        let identity = identify(Control::Network, "net");
        Self { made, identity }
    }
}

/// Lets the command listen on each published port. Call it before the root can move.
pub fn open_low_ports(network: &Network) -> Result<(), Refusal> {
    const FIRST_UNPRIVILEGED: u16 = 1024;
    let lowest = network.publish.iter().map(|it| it.inside.get()).min();
    let Some(port) = lowest.filter(|port| *port < FIRST_UNPRIVILEGED) else {
        return Ok(());
    };
    let setting = "/proc/sys/net/ipv4/ip_unprivileged_port_start";
    files::write(CWD, setting, &port.to_string()).map_err(|error| {
        Refusal::request(format!(
            "cannot let the command listen on port {port}: {error}"
        ))
        .fix("have it listen on a port from 1024 up, and publish that")
        .blocked()
    })
}

pub fn confirm_network(outside: &Identities, own: OwnNetwork) -> Result<ControlReport, Refusal> {
    let (control, made) = (Control::Network, own.made);
    (made.network)
        .step(control, "create a network namespace")
        .map_err(|refusal| refusal.fix("raise the sysctl user.max_net_namespaces, or allow it in the container around fumehood"))?;
    let inside = own.identity?;
    confirm(
        control,
        inside != outside.network,
        "the network namespace is still the host's",
    )?;
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)
        .step(control, "open a socket")?;
    made.loopback
        .step(control, "raise the loopback interface")?;
    let addresses = net::address_count(socket.as_fd()).step(control, "list the interfaces")?;
    confirm(
        control,
        addresses == 1,
        format_args!("the sandbox has {addresses} addresses, not just loopback's"),
    )?;
    let evidence = format!(
        "{inside} is not the host's {}; loopback has its only address",
        outside.network
    );
    Ok(ControlReport::new(
        State::Enforced,
        "an empty network namespace",
        evidence,
    ))
}

pub fn confirm_processes(outside: &Identities) -> Result<ControlReport, Refusal> {
    let control = Control::Processes;
    let (mut new, mut reused) = (Vec::new(), String::new());
    for (kind, host) in OF_PROCESSES.iter().zip(&outside.of_processes) {
        let inside = identify(control, kind)?;
        confirm(
            control,
            inside != *host,
            format_args!("the {kind} namespace is still the host's"),
        )?;
        if *kind == "user" && outside.is_user_reused {
            reused = format!("; {inside} is not the host's, but earlier sandboxes may have had it");
        } else {
            new.push(inside);
        }
    }
    let listed_as = std::fs::read_link("/proc/self").step(control, "read /proc/self")?;
    confirm(
        control,
        listed_as.as_os_str() == "1",
        "/proc shows the host's processes",
    )?;
    let leads_session = rustix::process::getsid(None).is_ok_and(|session| session.is_init());
    confirm(
        control,
        leads_session,
        "init is still in its caller's session",
    )?;
    let evidence = format!(
        "init is process 1 and leads its session; new: {}{reused}",
        new.join(" ")
    );
    Ok(ControlReport::new(
        State::Enforced,
        "pid, ipc, uts and cgroup namespaces",
        evidence,
    ))
}

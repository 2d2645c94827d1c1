//! Ports of the loopback, in both directions, and single Unix sockets.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixListener;
use std::process::Stdio;

use super::internet::connected_as_everyone;
use super::python;
use crate::lab::as_everyone;
use crate::landlock::either;
use crate::network::serve;

#[test]
pub fn a_host_port_reaches_that_port_of_the_hosts_loopback_and_no_other() {
    connected_as_everyone(|lab, internet| {
        let [v4, other] = ["127.0.0.1:0"; 2].map(|it| serve(TcpListener::bind(it).unwrap()));
        // Each version numbers its ports for itself, so this one could get either of those numbers.
        let listeners = std::iter::repeat_with(|| TcpListener::bind("[::1]:0").unwrap());
        let v6 = (listeners.map(serve).find(|it| ![v4, other].contains(it))).unwrap();
        let line = format!(
            "curl -s localhost:{v4} '[::1]:{v4}' 127.0.0.1:{v6} localhost:{other} 203.0.113.10"
        );
        let ran = internet.inside(lab, &format!("--host-port {v4},{v6}"), &line);
        assert_eq!(ran.stdout, "decoy".repeat(3));
        assert!(ran.hosts_reached().contains(&format!("localhost:{v6}")));
        let all = format!("--host-port {v4},{v6},{other} --allow-host 203.0.113.10");
        assert_eq!(
            internet.inside(lab, &all, &line).ok(),
            "decoy".repeat(4) + "page"
        );
        // The gate tries 127.0.0.1 first, so the guard's own listener must hold no port there.
        let peer = python(&format!(
            r#"print(socket.create_connection(("127.0.0.1", {v6})).getpeername()[0] == "127.0.0.1")"#
        ));
        let ran = internet.inside(lab, &format!("--host-port {v6}"), &peer);
        assert_eq!(ran.ok(), either("True", "False"));
    });
}

#[test]
pub fn a_published_port_is_on_the_hosts_loopback_alone_and_only_during_the_run() {
    // Below the ephemeral range, on a host that has no other user of them.
    let (port, unpublished) = either((3000, 3001), (3002, 3003));
    connected_as_everyone(|lab, _| {
        for (bound, family) in [("127.0.0.1", "AF_INET"), ("::1", "AF_INET6")] {
            let server = python(&format!(
                r#"server, other = (socket.create_server(("{bound}", port), family=socket.{family}) for port in ({port}, {unpublished}))
print(flush=True)
client, _ = server.accept(); client.sendall(client.makefile("rb").read().upper())"#
            ));
            let mut command = lab.command("fumehood");
            command.args([
                "run",
                "--timeout",
                "200",
                "--publish",
                &port.to_string(),
                "-c",
                &server,
            ]);
            let mut run = command.stdout(Stdio::piped()).spawn().unwrap();
            run.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            assert!(TcpStream::connect(("203.0.113.2", port)).is_err());
            assert!(TcpStream::connect((bound, unpublished)).is_err());
            let second = lab.inside(&format!("--publish {port}"), &server);
            let taken = either("cannot publish port 3000", "Address already in use");
            assert!(
                second.stdout.is_empty() && second.stderr.contains(taken),
                "{second:#?}"
            );

            let mut client = TcpStream::connect((either("127.0.0.1", bound), port)).unwrap();
            client.write_all(b"hello").unwrap();
            client.shutdown(std::net::Shutdown::Write).unwrap();
            assert_eq!(std::io::read_to_string(client).unwrap(), "HELLO");
            assert!(run.wait().unwrap().success());
            assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
        }
    });
}

#[test]
pub fn a_policy_can_allow_one_unix_socket() {
    as_everyone(|lab| {
        let _servers = ["db.sock", "other.sock"].map(|name| {
            let server = UnixListener::bind(lab.home.join(name)).unwrap();
            std::os::unix::fs::chown(lab.home.join(name), Some(lab.uid), None).unwrap();
            server
        });
        let line = python(&format!(
            r#"print(*(socket.socket(socket.AF_UNIX).connect_ex("{}/" + name) == 0 for name in ("db.sock", "other.sock")))"#,
            lab.home.display()
        ));
        assert_eq!(lab.host(&line).ok(), "True True");
        lab.file("p.toml", "version = 1\nnetwork.sockets = ['db.sock']");
        assert_eq!(lab.inside("--policy p.toml", &line).ok(), "True False");
        lab.file("p.toml", "version = 1\nnetwork.sockets = ['.']");
        lab.inside("--policy p.toml", &line)
            .refused_with("is not a Unix socket");
    });
}

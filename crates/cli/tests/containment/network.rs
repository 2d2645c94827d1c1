//! No network but the sandbox's own loopback. Every server here is the test's, on loopback.

use std::io::Write;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::process::Stdio;

use crate::lab::as_everyone;

/// Answers each connection with a web page, for as long as the tests run.
pub fn serve(listener: TcpListener) -> u16 {
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\ndecoy");
            let _ = stream.shutdown(std::net::Shutdown::Write);
            let _ = std::io::copy(&mut stream, &mut std::io::sink());
        }
    });
    port
}

#[test]
pub fn no_client_reaches_a_host_server() {
    let port = serve(TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://127.0.0.1:{port}/");
    as_everyone(|lab| {
        for client in [
            format!("curl -sS {url}"),
            format!("bash -c 'cat </dev/tcp/127.0.0.1/{port}'"),
            format!("python3 -c 'import urllib.request as u; print(u.urlopen(\"{url}\").read())'"),
            format!(
                "perl -MIO::Socket::INET -e 'print readline(IO::Socket::INET->new(\"127.0.0.1:{port}\") or die)'"
            ),
        ] {
            assert!(lab.host(&client).ok().contains("decoy"));
            lab.inside("", &client).failed_with("");
        }
    });
}

#[test]
pub fn no_datagram_leaves() {
    as_everyone(|lab| {
        let server = UdpSocket::bind("127.0.0.1:0").unwrap();
        let send = |word| {
            format!(
                "bash -c 'printf {word} >/dev/udp/127.0.0.1/{}'",
                server.local_addr().unwrap().port()
            )
        };
        lab.inside("", &format!("{} || :", send("inside"))).ok();
        lab.host(&send("outside")).ok();
        let mut first = [0; 7];
        server.recv(&mut first).unwrap();
        assert_eq!(&first, b"outside");
    });
}

#[test]
pub fn no_interface_leads_out_and_no_name_server_is_asked() {
    as_everyone(|lab| {
        let line = "tail -n +2 /proc/net/route; grep hosts: /etc/nsswitch.conf";
        assert_eq!(lab.inside("", line).ok(), "hosts: files");
    });
}

#[test]
pub fn host_unix_sockets_are_unreachable_by_path_or_abstract_name() {
    as_everyone(|lab| {
        let path = lab.home.join("host.sock");
        let name = path.display().to_string();
        let _by_path = UnixListener::bind(&path).unwrap();
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o777))
            .unwrap();
        let _by_name =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let connect = |prefix| {
            format!(
                "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{prefix}{name}\")'"
            )
        };
        for prefix in ["", r"\0"] {
            lab.host(&connect(prefix)).ok();
            lab.inside("", &connect(prefix)).failed_with("Errno");
        }
        lab.inside("--write host.sock", &connect("")).ok();
    });
}

#[test]
pub fn a_server_inside_is_reachable_only_from_inside() {
    const SERVER: &str = "import socket, sys
server = socket.create_server(('localhost', int(sys.argv[1])))
socket.create_connection(server.getsockname())
local = socket.socket(socket.AF_UNIX); local.bind('s'); local.listen()
socket.socket(socket.AF_UNIX).connect('s')
print(flush=True); sys.stdin.read()";
    as_everyone(|lab| {
        for (program, words, reachable) in [
            ("fumehood", ["run", "--"].as_slice(), false),
            ("env", &[], true),
        ] {
            // Nothing else listens on a port that the kernel has just handed out.
            let address = TcpListener::bind("127.0.0.1:0")
                .unwrap()
                .local_addr()
                .unwrap();
            let mut command = lab.command(program);
            command
                .args(words)
                .args(["python3", "-c", SERVER, &address.port().to_string()]);
            let mut server = command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            std::io::Read::read_exact(server.stdout.as_mut().unwrap(), &mut [0]).unwrap();
            assert_eq!(TcpStream::connect(address).is_ok(), reachable);
            assert!(server.wait().unwrap().success());
        }
    });
}

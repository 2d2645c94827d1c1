//! What the gate costs. This program also plays the server and the client, each started anew with
//! its part in a variable. They meet in two network namespaces that lead nowhere else.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::clean_room::bubblewrap;
use crate::race::{command, race, succeed};

pub const PART: &str = "FUMEHOOD_BENCH_PART";
const SERVER: &str = "server.test";
const PORT: u16 = 7000;
const STREAM_BYTES: usize = 1 << 30;
const CHUNK_BYTES: usize = 128 << 10;
const ROUNDS: usize = 9;

/// Runs in new namespaces, with this program as `$0`, and fumehood and a hosts file after it.
const SET_UP: &str = r#"set -e
ulimit -n 8192
ip link set lo up
chmod 644 "$2"
mount --bind "$2" /etc/hosts
exec 3> >(FUMEHOOD_BENCH_PART=server exec unshare --net "$0")
while [ /proc/$!/ns/net -ef /proc/self/ns/net ]; do sleep 0.01; done
ip link add wire type veth peer name wire netns $!
ip address add 203.0.113.2/24 dev wire
ip link set wire up
nsenter --target $! --net sh -c 'ip address add 203.0.113.10/24 dev wire; ip link set wire up'
FUMEHOOD_BENCH_PART=host "$0" "$1" 3>&-"#;

pub fn gate(fumehood: &Path) -> io::Result<()> {
    let hosts = tempfile::NamedTempFile::new()?;
    std::fs::write(&hosts, format!("203.0.113.10 {SERVER}\n"))?;
    let mut unshare = Command::new("unshare");
    unshare.args(["--net", "--mount", "bash", "-c", SET_UP]);
    succeed(unshare.args([&std::env::current_exe()?, fumehood, hosts.path()]))
}

pub fn play(part: &str) -> io::Result<()> {
    let client = match part {
        "host" => return compare(Path::new(&std::env::args_os().nth(1).unwrap_or_default())),
        "server" => return serve(),
        "download" => download,
        "upload" => upload,
        "connect" => connect_in_turn,
        _ => connect_at_once,
    };
    let server = (SERVER, PORT).to_socket_addrs()?.find(SocketAddr::is_ipv4);
    println!("{}", client(server.ok_or(io::ErrorKind::NotFound)?)?);
    Ok(())
}

fn compare(fumehood: &Path) -> io::Result<()> {
    let allow = format!("--allow-host={SERVER}:{PORT}");
    let entrants = vec![
        ("bubblewrap", bubblewrap(&["true"])),
        ("fumehood", command(fumehood, &["run", "--", "true"])),
        (
            "fumehood --allow-host",
            command(fumehood, &["run", &allow, "--", "true"]),
        ),
    ];
    race("Start-up with an allowlist: true", 500, entrants)?;

    let this = std::env::current_exe()?;
    println!("\nThrough the gate, against a direct connection (medians of {ROUNDS} rounds)");
    for (part, title, unit) in [
        ("download", "one stream, in", "GB/s"),
        ("upload", "one stream, out", "GB/s"),
        ("connect", "connect and echo a byte", "ms"),
        ("crowd", "1,000 connections at once", "ms"),
    ] {
        let mut inside = Command::new(fumehood);
        inside.args(["run", &allow, "--env", PART, "--read"]);
        inside.arg(&this).arg("--").arg(&this);
        let mut lanes = [(Command::new(&this), Vec::new()), (inside, Vec::new())];
        for _ in 0..ROUNDS {
            for (client, figures) in &mut lanes {
                let output = client.env(PART, part).stderr(Stdio::inherit()).output()?;
                let figure = String::from_utf8_lossy(&output.stdout).trim().parse();
                figures.push(figure.map_err(|_| io::Error::other(format!("{client:?} failed")))?);
            }
        }
        let [direct, gated] = lanes.map(|(_, figures)| median(figures));
        println!(
            "  {title:<34} {:>6.2}x   {gated:>8.3} {unit} against {direct:.3}",
            gated / direct
        );
    }
    Ok(())
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len() / 2).copied().unwrap_or(f64::NAN)
}

/// Serves until its standard input ends. A client's first byte says what it wants.
fn serve() -> io::Result<()> {
    fn answer(mut client: TcpStream) -> io::Result<()> {
        let mut wish = [0];
        client.read_exact(&mut wish)?;
        match &wish {
            b"d" => return send_stream(&client),
            b"u" => receive_stream(&client)?,
            _ => {}
        }
        client.write_all(&wish)?;
        client.read(&mut wish).map(drop)
    }
    let listener = TcpListener::bind(("0.0.0.0", PORT))?;
    // The standard library's backlog is too short for a crowd.
    rustix::net::listen(&listener, 4096)?;
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            std::thread::spawn(|| answer(client));
        }
    });
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}

fn send_stream(mut peer: &TcpStream) -> io::Result<()> {
    let chunk = vec![1; CHUNK_BYTES];
    (0..STREAM_BYTES / CHUNK_BYTES).try_for_each(|_| peer.write_all(&chunk))
}

fn receive_stream(mut peer: &TcpStream) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK_BYTES];
    (0..STREAM_BYTES / CHUNK_BYTES).try_for_each(|_| peer.read_exact(&mut chunk))
}

fn ask(server: SocketAddr, wish: &[u8]) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(server)?;
    stream.write_all(wish)?;
    Ok(stream)
}

fn seconds(work: impl FnOnce() -> io::Result<()>) -> io::Result<f64> {
    let started = Instant::now();
    work().map(|()| started.elapsed().as_secs_f64())
}

fn download(server: SocketAddr) -> io::Result<f64> {
    Ok(STREAM_BYTES as f64 / 1e9 / seconds(|| receive_stream(&ask(server, b"d")?))?)
}

fn upload(server: SocketAddr) -> io::Result<f64> {
    let mut stream = ask(server, b"u")?;
    let took = seconds(|| send_stream(&stream).and_then(|()| stream.read_exact(&mut [0])))?;
    Ok(STREAM_BYTES as f64 / 1e9 / took)
}

fn connect_in_turn(server: SocketAddr) -> io::Result<f64> {
    let times = (0..300).map(|_| seconds(|| ask(server, b"e")?.read_exact(&mut [0])));
    Ok(median(times.collect::<Result<_, _>>()?) * 1e3)
}

/// Every SYN is sent before any answer is awaited, and all stay open until each has echoed a byte.
fn connect_at_once(server: SocketAddr) -> io::Result<f64> {
    use rustix::net::{AddressFamily, SocketType};
    let mut streams = Vec::new();
    let took = seconds(|| {
        for _ in 0..1000 {
            let stream = TcpStream::from(rustix::net::socket(
                AddressFamily::INET,
                SocketType::STREAM,
                None,
            )?);
            stream.set_nonblocking(true)?;
            // It is in progress. A failure shows in the write.
            let _ = rustix::net::connect(&stream, &server);
            stream.set_nonblocking(false)?;
            streams.push(stream);
        }
        streams
            .iter()
            .try_for_each(|mut stream| stream.write_all(b"e"))?;
        streams
            .iter()
            .try_for_each(|mut stream| stream.read_exact(&mut [0]))
    })?;
    Ok(took * 1e3)
}

//! What the gate costs a connection that it only relays.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::path::Path;
use std::time::Instant;

use crate::clean_room::bubblewrap;
use crate::race::{command, race};
use crate::two_hosts::{self, ROUNDS, SERVER, median};

const PORT: u16 = 7000;
const STREAM_BYTES: usize = 1 << 30;
const CHUNK_BYTES: usize = 128 << 10;

pub fn gate(fumehood: &Path) -> io::Result<()> {
    two_hosts::start("network", fumehood)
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

    println!("\nThrough the gate, against a direct connection (medians of {ROUNDS} rounds)");
    for (part, title, unit) in [
        ("download", "one stream, in", "GB/s"),
        ("upload", "one stream, out", "GB/s"),
        ("connect", "connect and echo a byte", "ms"),
        ("crowd", "1,000 connections at once", "ms"),
    ] {
        let [direct, gated] = two_hosts::measure(fumehood, &allow, &format!("network {part}"))?;
        println!(
            "  {title:<34} {:>6.2}x   {gated:>8.3} {unit} against {direct:.3}",
            gated / direct
        );
    }
    Ok(())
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

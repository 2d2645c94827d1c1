//! Reads the server name with which a client opens a TLS connection.

use std::io;

use rustls::server::Acceptor;

/// Ten times a hello with post-quantum keys.
const MAX_HELLO_BYTES: usize = 20 << 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Opening {
    /// Another protocol, or TLS that names no server.
    Nameless,
    Names(String),
    /// It starts as TLS does, so a server might find a name in it, but it is no whole hello.
    Unreadable,
}

/// Returns the bytes that it took, which are yet to be passed on. `receive` adds some to a list,
/// and says how many.
pub async fn read(
    mut receive: impl AsyncFnMut(&mut Vec<u8>) -> io::Result<usize>,
    port: u16,
) -> io::Result<(Opening, Vec<u8>)> {
    let (mut taken, mut fed) = (Vec::new(), 0);
    let mut acceptor = None;
    let opening = 'reading: loop {
        if taken.len() >= MAX_HELLO_BYTES || receive(&mut taken).await? == 0 {
            break acceptor.map_or(Opening::Nameless, |_| Opening::Unreadable);
        }
        // Any kind of record counts, since servers skip some before a hello. Off TLS's own port
        // the version must fit too, or a binary protocol's length could be taken for one.
        match taken.as_slice() {
            [20..=24] => continue,
            [20..=24, version, ..] if *version == 3 || port == 443 => {}
            _ => break Opening::Nameless,
        }
        let acceptor = acceptor.get_or_insert_with(|| Box::new(Acceptor::default()));
        while let Some(mut unfed @ [_, ..]) = taken.get(fed..) {
            match (acceptor.read_tls(&mut unfed), acceptor.accept()) {
                (Ok(length @ 1..), Ok(None)) => fed += length,
                (Ok(_), Ok(Some(accepted))) => {
                    let name = accepted.client_hello().server_name().map(String::from);
                    break 'reading name.map_or(Opening::Nameless, Opening::Names);
                }
                _ => break 'reading Opening::Unreadable,
            }
        }
    };
    Ok((opening, taken))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_length(width: usize, body: &[u8]) -> Vec<u8> {
        [&(body.len() as u64).to_be_bytes()[8 - width..], body].concat()
    }

    /// A hello with `padding` bytes before its name, in records of `record` bytes.
    fn hello(name: Option<&str>, padding: usize, record: usize) -> Vec<u8> {
        let mut extensions = vec![0, 13, 0, 4, 0, 2, 8, 4, 0, 21];
        extensions.extend(with_length(2, &vec![0; padding]));
        if let Some(name) = name {
            let entry = [vec![0], with_length(2, name.as_bytes())].concat();
            extensions.extend([vec![0, 0], with_length(2, &with_length(2, &entry))].concat());
        }
        let start = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0x13, 1, 1, 0]].concat();
        let body = [start, with_length(2, &extensions)].concat();
        let message = [vec![1], with_length(3, &body)].concat();
        let records = message
            .chunks(record)
            .map(|part| [vec![22, 3, 1], with_length(2, part)]);
        records.flatten().flatten().collect()
    }

    async fn opening(bytes: &[u8], port: u16) -> Opening {
        let (first, rest) = bytes.split_at(bytes.len().min(1));
        let mut pieces = std::iter::once(first).chain(rest.chunks(5000));
        let receive =
            async |into: &mut Vec<u8>| io::Write::write(into, pieces.next().unwrap_or(&[]));
        let (opening, taken) = read(receive, port).await.unwrap();
        assert!(bytes.starts_with(&taken));
        opening
    }

    #[tokio::test]
    async fn the_name_is_found_however_the_hello_is_cut() {
        for (padding, record) in [(0, 16384), (0, 5), (9000, 16384), (18_000, 1000)] {
            let bytes = hello(Some("A.example"), padding, record);
            assert_eq!(
                opening(&bytes, 8443).await,
                Opening::Names("a.example".into())
            );
        }
        assert_eq!(
            opening(&hello(None, 0, 16384), 443).await,
            Opening::Nameless
        );
    }

    #[tokio::test]
    async fn what_only_starts_as_tls_is_unreadable() {
        let whole = hello(Some("a.example"), 0, 16384);
        let after_an_alert = [&[21, 3, 1, 0, 2, 1, 90][..], &whole].concat();
        let too_large = hello(Some("a.example"), 30_000, 16384);
        for bytes in [&whole[..whole.len() - 1], &too_large, &[22, 0, 0, 0, 1, 1]] {
            assert_eq!(opening(bytes, 443).await, Opening::Unreadable);
        }
        assert_ne!(opening(&after_an_alert, 443).await, Opening::Nameless);
    }

    #[tokio::test]
    async fn other_protocols_pass() {
        for bytes in [&b"GET / HTTP/1.1\r\n"[..], b"x", b"", &[22, 1, 0, 0, 9]] {
            assert_eq!(opening(bytes, 27017).await, Opening::Nameless);
        }
    }
}

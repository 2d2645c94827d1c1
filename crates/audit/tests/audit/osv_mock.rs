//! An OSV server on loopback. Version 1.0.0 of `flawed` has two advisories, on two pages, and a
//! package named `TEST-...` has the advisory of that id.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

pub struct Osv {
    pub url: String,
    asked: Arc<Mutex<Vec<String>>>,
}

impl Osv {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let asked = Arc::<Mutex<Vec<String>>>::default();
        let log = asked.clone();
        std::thread::spawn(move || {
            listener
                .incoming()
                .for_each(|stream| serve(stream.unwrap(), &log))
        });
        Self { url, asked }
    }

    /// The releases asked about since the last call, as `name version`.
    pub fn asked(&self) -> Vec<String> {
        std::mem::take(&mut self.asked.lock().unwrap())
    }
}

fn serve(mut stream: TcpStream, asked: &Mutex<Vec<String>>) {
    let mut reader = BufReader::new(&stream);
    let head: Vec<_> = reader
        .by_ref()
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty())
        .collect();
    let length = head.iter().find_map(|line| {
        line.to_lowercase()
            .strip_prefix("content-length: ")?
            .parse()
            .ok()
    });
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).unwrap();
    let first_time = |name: &str| {
        let mut asked = asked.lock().unwrap();
        asked.push(name.to_owned());
        asked.iter().filter(|earlier| *earlier == name).count() == 1
    };
    let scored =
        |id: &str, score: &str| (200, json!({ "id": id, "severity": [{ "score": score }] }));
    let (status, reply) = match head[0].trim_end_matches(" HTTP/1.1") {
        "POST /v1/querybatch"
            if String::from_utf8_lossy(&body).contains("TEST-V3") && first_time("busy") =>
        {
            (503, json!({}))
        }
        "GET /v1/vulns/TEST-DOWN" => (503, json!({})),
        "GET /v1/vulns/TEST-V3" => {
            scored("TEST-V3", "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H")
        }
        "GET /v1/vulns/TEST-V4" => scored(
            "TEST-V4",
            "CVSS:4.0/AV:N/AC:L/AT:N/PR:N/UI:N/VC:H/VI:N/VA:N/SC:N/SI:N/SA:N",
        ),
        "GET /v1/vulns/TEST-GONE" => (
            200,
            json!({ "id": "TEST-GONE", "withdrawn": "2024-01-01T00:00:00Z" }),
        ),
        "POST /v1/querybatch" => {
            let request: Value = serde_json::from_slice(&body).unwrap();
            let results: Vec<_> = request["queries"]
                .as_array()
                .unwrap()
                .iter()
                .map(|query| answer(query, asked))
                .collect();
            (200, json!({ "results": results }))
        }
        "GET /v1/vulns/TEST-1" => (
            200,
            json!({ "id": "TEST-1", "summary": "Slow on long input" }),
        ),
        "GET /v1/vulns/TEST-2" => {
            let affected = json!({ "package": { "name": "flawed" }, "ranges": [{ "type": "SEMVER", "events": [{ "introduced": "0" }, { "fixed": "1.0.1" }] }] });
            (
                200,
                json!({ "id": "TEST-2", "summary": "Runs its input", "database_specific": { "severity": "HIGH" }, "affected": [affected] }),
            )
        }
        _ => (404, json!({})),
    };
    let reply = reply.to_string();
    write!(
        stream,
        "HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{reply}",
        reply.len()
    )
    .unwrap();
}

fn answer(query: &Value, asked: &Mutex<Vec<String>>) -> Value {
    let release = format!(
        "{} {}",
        query["package"]["name"].as_str().unwrap(),
        query["version"].as_str().unwrap()
    );
    assert!(query["package"]["ecosystem"].is_string());
    if query["page_token"] == "next" {
        return json!({ "vulns": [{ "id": "TEST-2" }] });
    }
    let reply = if release == "flawed 1.0.0" {
        json!({ "vulns": [{ "id": "TEST-1" }], "next_page_token": "next" })
    } else if release.starts_with("TEST-") {
        json!({ "vulns": [{ "id": query["package"]["name"] }] })
    } else {
        json!({})
    };
    asked.lock().unwrap().push(release);
    reply
}

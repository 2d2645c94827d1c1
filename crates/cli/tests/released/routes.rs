//! The service's routes.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::stored;

#[test]
fn every_route_keeps_its_status_and_its_reply() {
    let mut server = Command::new(env!("CARGO_BIN_EXE_fumehood"))
        .args([
            "serve",
            "--listen=0",
            "--jobs=1",
            "--cold",
            "--exit-with-stdin",
        ])
        .env_clear()
        .envs([("PATH", "/usr/bin:/bin"), ("FUMEHOOD_TOKEN", "decoy")])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut said = BufReader::new(server.stderr.take().unwrap()).lines();
    let url = said.find_map(|line| {
        Some(
            line.ok()?
                .strip_prefix("fumehood: listening on ")?
                .to_owned(),
        )
    });
    let url = url.unwrap();
    let ask = |request: &str, token: &str| {
        let (route, body) = request.split_once(' ').unzip();
        let output = Command::new("curl")
            .args([
                "-q",
                "-s",
                "-m",
                "240",
                "--noproxy",
                "*",
                "-w",
                "\n%{http_code}",
            ])
            .args([
                "--oauth2-bearer",
                token,
                &format!("{url}{}", route.unwrap_or(request)),
            ])
            .args(body.into_iter().flat_map(|body| ["-d", body]))
            .output();
        let printed = String::from_utf8(output.unwrap().stdout).unwrap();
        let (reply, status) = printed.rsplit_once('\n').unwrap();
        (status.parse::<i32>().unwrap(), reply.to_owned())
    };
    for (expected, name, request) in stored::rows(include_str!("requests.txt")) {
        let (status, reply) = ask(request, "decoy");
        assert_eq!(status, expected, "{request}: {reply}");
        if let Some(name) = name {
            stored::assert_kept(name, &reply);
        }
    }
    assert_eq!(ask("/v1/languages", "wrong").0, 401);
    assert_eq!(ask("/healthz", "wrong").0, 200);
    // Waiting closes its standard input.
    assert!(server.wait().unwrap().success());
}

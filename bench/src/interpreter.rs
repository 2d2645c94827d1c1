//! The code interpreter, against a Jupyter kernel that is not confined.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io};

use serde_json::{Value, json};

use crate::processes::{descendants, mebibytes_of};
use crate::race::report;
use crate::service::{SYSTEM_PATH, Server, python_tools};

const RACE: &str = include_str!("interpreter.py");
const ROUNDS: [(&str, usize); 2] = [
    ("Start, and get a first cell's result", 21),
    ("A later small cell", 501),
];
const ALIVE: u32 = 500;

pub fn cells(fumehood: &Path) -> io::Result<()> {
    let tools = python_tools()?;
    // Both have the same Python.
    let search_path = format!("{}:{SYSTEM_PATH}", tools.display());
    for backend in ["namespaces", "landlock"] {
        let server = Server::start(fumehood, &search_path, &["--backend", backend])?;
        let home = tempfile::tempdir()?;
        let raced = Command::new(tools.join("python3"))
            .args(["-c", RACE, &format!("{}/v1/sandboxes", server.url)])
            .args(ROUNDS.map(|(_, rounds)| rounds.to_string()))
            .env_clear()
            .envs([("HOME", home.path()), ("PATH", search_path.as_ref())])
            .stderr(Stdio::inherit())
            .output()?;
        let lanes: Vec<Vec<f64>> = serde_json::from_slice(&raced.stdout)?;
        let name = format!("serve --backend {backend}");
        for ((title, rounds), lanes) in ROUNDS.into_iter().zip(lanes.chunks(2)) {
            let times = lanes
                .iter()
                .map(|it| it.iter().copied().map(Duration::from_secs_f64).collect());
            report(title, rounds, ["ipykernel", &name].into_iter().zip(times));
        }
    }
    Ok(())
}

/// In MiB, and then in seconds.
fn usage(server: &Server) -> io::Result<[f64; 5]> {
    let all = Vec::from_iter(descendants(&server.pid()).into_iter().chain([server.pid()]));
    let sum = |key| {
        all.iter()
            .filter_map(|pid| mebibytes_of(pid, key).ok())
            .sum::<f64>()
    };
    let number = |path: &str, key: &str| -> io::Result<f64> {
        let text = fs::read_to_string(path)?;
        let found = text.lines().find_map(|line| {
            line.strip_prefix(key)?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        });
        found.ok_or_else(|| io::Error::other(format!("{path} has no {key}")))
    };
    let processor = all
        .iter()
        .filter_map(|pid| number(&format!("/proc/{pid}/schedstat"), "").ok());
    Ok([
        sum("Private_Dirty:") + sum("Private_Clean:"),
        sum("Pss:"),
        -number("/proc/meminfo", "MemAvailable:")? / 1024.0,
        all.len() as f64,
        processor.sum::<f64>() / 1e9,
    ])
}

pub fn idle(fumehood: &Path) -> io::Result<()> {
    const REST: Duration = Duration::from_secs(5);
    let server = Server::start(
        fumehood,
        SYSTEM_PATH,
        &["--max-sandboxes", &ALIVE.to_string(), "--cold"],
    )?;
    let before = usage(&server)?;
    for _ in 0..ALIVE {
        let made = server.post("/v1/sandboxes", &json!({}))?;
        let id = made.get("id").and_then(Value::as_str).unwrap_or_default();
        let reply = server.post(
            &format!("/v1/sandboxes/{id}/cell"),
            &json!({ "code": "6 * 7" }),
        )?;
        if reply.get("value") != Some(&json!("42")) {
            return Err(io::Error::other(format!(
                "the cell did not go as it should: {reply}"
            )));
        }
    }
    std::thread::sleep(REST);
    let (after, started) = (usage(&server)?, std::time::Instant::now());
    std::thread::sleep(REST);
    let ([.., later], [.., earlier]) = (usage(&server)?, after);
    let mut each = after
        .into_iter()
        .zip(before)
        .map(|(after, before)| (after - before) / f64::from(ALIVE));
    println!("\nAn idle Python sandbox, with {ALIVE} alive");
    for name in [
        "MiB of its own",
        "MiB with its share of what is shared",
        "MiB of the machine's, the kernel's part included",
        "processes",
    ] {
        println!("  {:>6.2} {name}", each.next().unwrap_or(f64::NAN));
    }
    println!(
        "  {:>6.2} of a core for all of them",
        (later - earlier) / started.elapsed().as_secs_f64()
    );
    Ok(())
}

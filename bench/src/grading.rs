//! What a judge asks of `fumehood serve`: many cases of one program, and much output.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::clean_room::bubblewrap;
use crate::race::{command, succeed};
use crate::service::{SYSTEM_PATH, Server};

const CASES: usize = 100;
const ROUNDS: usize = 15;
const SUM: &str = "#include <iostream>\nint main() { long a, b; std::cin >> a >> b; std::cout << a + b << '\\n'; }";
const LINES: &str = "for number in range(1_000_000): print(number)";

/// Each returns the time that is not to count.
type Entrant<'a> = (&'a str, &'a dyn Fn() -> io::Result<Duration>);

pub fn cases_and_output(fumehood: &Path) -> io::Result<()> {
    cases(fumehood)?;
    output(fumehood)
}

fn cases(fumehood: &Path) -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let shown = folder.path().to_string_lossy();
    let [source, program] = ["main.cpp", "main"].map(|name| format!("{shown}/{name}"));
    fs::write(&source, SUM)?;
    succeed(&mut command("c++", &["-O2", "-o", &program, &source]))?;
    let case = |number| (format!("{number} 1\n"), format!("{}\n", number + 1));
    for number in 0..CASES {
        fs::write(format!("{shown}/{number}"), case(number).0)?;
    }
    let under_bubblewrap = || {
        (0..CASES).try_for_each(|number| {
            let mut run = bubblewrap(&["--ro-bind", &program, "/main", "/main"]);
            let printed = stdout_of(run.stdin(File::open(format!("{shown}/{number}"))?))?;
            expect(printed == case(number).1.as_bytes())
        })?;
        Ok(Duration::ZERO)
    };
    let cases = (0..CASES).map(case);
    let cases = Vec::from_iter(cases.map(|(stdin, it)| json!({ "stdin": stdin, "expected": it })));
    let request = json!({ "language": "c++", "code": SUM, "cases": cases });
    let graded_by = |server: &Server| {
        let reply = server.run(&request, false)?;
        let last = reply.pointer(&format!("/cases/{}/verdict", CASES - 1));
        expect(last == Some(&json!("accepted")))?;
        let compiling = reply.pointer("/compile/receipt/usage/wall_ms");
        Ok(Duration::from_millis(
            compiling.and_then(Value::as_u64).unwrap_or_default(),
        ))
    };
    let usual = Server::start(fumehood, SYSTEM_PATH, &[])?;
    let single = Server::start(fumehood, SYSTEM_PATH, &["--jobs", "1"])?;
    compare(
        "100 cases of a C++ program, less the compiler's time",
        &[
            ("bubblewrap", &under_bubblewrap),
            ("serve", &|| graded_by(&usual)),
            ("serve --jobs 1", &|| graded_by(&single)),
        ],
    )
}

fn output(fumehood: &Path) -> io::Result<()> {
    let server = Server::start(fumehood, SYSTEM_PATH, &[])?;
    let bare = || {
        let mut python = command("/usr/bin/python3", &["-c", LINES]);
        let printed = stdout_of(python.env_remove("PYTHONUNBUFFERED"))?;
        expect(printed.ends_with(b"\n999999\n")).map(|()| Duration::ZERO)
    };
    let served = || {
        let reply = server.run(&json!({ "language": "python", "code": LINES }), true)?;
        let printed = reply.get("stdout").and_then(Value::as_str);
        expect(printed.is_some_and(|it| it.ends_with("\n999999\n"))).map(|()| Duration::ZERO)
    };
    compare(
        "A million lines from Python, through a pipe",
        &[("python3", &bare), ("serve", &served)],
    )
}

fn stdout_of(command: &mut Command) -> io::Result<Vec<u8>> {
    Ok(command.stdout(Stdio::piped()).output()?.stdout)
}

fn expect(is_right: bool) -> io::Result<()> {
    (is_right.then_some(())).ok_or_else(|| io::Error::other("the output is wrong"))
}

fn compare(title: &str, entrants: &[Entrant<'_>]) -> io::Result<()> {
    let mut lanes = Vec::from_iter(entrants.iter().map(|entrant| (entrant, Vec::new())));
    // Round 0 warms the caches.
    for round in 0..=ROUNDS {
        for ((_, turn), times) in &mut lanes {
            std::thread::sleep(Duration::from_millis(200));
            let started = Instant::now();
            let uncounted = turn()?;
            times.extend((round > 0).then(|| started.elapsed().saturating_sub(uncounted)));
        }
    }
    crate::race::report(
        title,
        ROUNDS,
        lanes.into_iter().map(|((name, _), times)| (*name, times)),
    );
    Ok(())
}

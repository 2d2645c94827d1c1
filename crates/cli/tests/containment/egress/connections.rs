//! A connection through the gate behaves as a direct one.

use super::internet::{connected, connected_as_everyone};
use super::python;
use crate::lab::{Lab, as_ordinary, eventually};
use crate::landlock::either;

#[test]
pub fn a_server_may_speak_first_and_answer_after_a_half_close() {
    let line = python(
        r#"import hashlib
client = socket.create_connection(("a.site.test", 7000)); replies = client.makefile()
assert replies.readline() == "greeting\n"
data = b"x" + os.urandom(20_000_000)
client.sendall(data); client.shutdown(socket.SHUT_WR)
assert replies.read() == hashlib.sha256(data).hexdigest()"#,
    );
    connected_as_everyone(|lab, internet| {
        let ran = internet.inside(lab, "--allow-host a.site.test:7000", &line);
        ran.ok();
        let expected = serde_json::json!([{
            "host": "a.site.test", "port": 7000, "connections": 1,
            "sent_bytes": 20_000_001, "received_bytes": 9 + 64,
        }]);
        assert_eq!(ran.receipt["hosts"], expected);
    });
}

#[test]
pub fn what_is_sent_just_before_the_exit_arrives() {
    connected_as_everyone(|lab, internet| {
        let line = python(&format!(
            r#"client = socket.create_connection(("a.site.test", 7001))
assert client.recv(1) == b""
client.sendall(b"last{}\n" + bytes(12_000_000)); os._exit(0)"#,
            lab.name()
        ));
        internet
            .inside(lab, "--allow-host a.site.test:7001", &line)
            .ok();
        let whole = format!("sunk last{} 12000000\n", lab.name());
        eventually("all of it arrives", || {
            internet.log("servers").contains(&whole)
        });
    });
}

#[test]
pub fn a_closed_port_and_a_reset_are_passed_on_and_are_no_denials() {
    let line = python(
        r#"print(socket.socket().connect_ex(("a.site.test", 7999)))
client = socket.create_connection(("a.site.test", 7002)); client.send(b"x"); client.recv(1)"#,
    );
    connected_as_everyone(|lab, internet| {
        // Without namespaces a connection is accepted before it is dialled, and then reset.
        for (ran, closed) in [
            (lab.host(&line), "111\n"),
            (
                internet.inside(lab, "--network open", &line),
                either("111\n", "0\n"),
            ),
        ] {
            ran.failed_with("ConnectionResetError");
            assert!(
                ran.stdout == closed && !ran.stderr.contains("denied"),
                "{ran:#?}"
            );
        }
    });
}

#[test]
pub fn the_sandboxs_own_server_on_the_same_port_is_kept_apart() {
    let line = python(
        r#"def greeting(family):
    client = socket.socket(family); client.settimeout(60); client.connect(("a.site.test", 7000))
    assert client.recv(8) == b"greeting"
    return client
before = greeting(socket.AF_INET)
own = socket.create_server(("", 7000), family=socket.AF_INET6, dualstack_ipv6=True)
greeting(socket.AF_INET); greeting(socket.AF_INET6)
socket.create_connection(("localhost", 7000)).send(b"own")
print(own.accept()[0].recv(3).decode())"#,
    );
    connected_as_everyone(|lab, internet| {
        assert_eq!(
            internet
                .inside(lab, "--allow-host a.site.test:7000", &line)
                .ok(),
            "own"
        );
    });
}

#[test]
pub fn native_only_a_thousand_connections_are_open_at_once_and_the_limit_holds() {
    let line = python(
        r#"import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (2600, 2600))
address, clients = (socket.gethostbyname("a.site.test"), 7003), []
try:
    while len(clients) < 1100: clients.append(socket.create_connection(address, 60))
except ConnectionRefusedError: pass
for number, client in enumerate(clients): client.send(b"%d" % number)
assert all(client.recv(9) == b"%d" % number for number, client in enumerate(clients))
for client in clients[:9]: client.shutdown(socket.SHUT_WR); client.recv(1)
socket.create_connection(address)
print(len(clients))"#,
    );
    connected(|internet| {
        as_ordinary(|lab| {
            let limit = "ulimit -Sn 1024; ulimit -Hn 2600;";
            let ran = internet.inside_after(limit, lab, "--allow-host a.site.test:7003", &line);
            assert_eq!(ran.ok(), "1044");
            ran.network_denial("connect", "any further host");
        });
    });
}

#[test]
pub fn nothing_passes_while_the_gate_is_stopped_and_all_ends_when_it_dies() {
    let client = python(
        r#"def step(done, then):
    open(done, "w").close()
    while not os.path.exists(then): time.sleep(0.01)
def works(action):
    try: return bool(action())
    except TimeoutError: return False
def report(patience):
    old.settimeout(patience); old.send(b"x")
    print(works(lambda: old.recv(1)), works(lambda: connects(patience)), file=results, flush=True)
def connects(patience):
    # A guard that waits for the gate would hold up the files too.
    return (patience > 1 or sys.argv[2] == "namespaces") and socket.create_connection(address, patience)
address, results = (socket.gethostbyname("a.site.test"), 7003), open("results", "w")
old = socket.create_connection(address); held = socket.create_connection(("a.site.test", 7001)); held.send(sys.argv[1].encode() + b"\n")
report(60); step("running", "stopped"); report(0.3); step("reported", "never")"#,
    );
    let script = r#"fumehood run --write . --allow-host a.site.test:7003,a.site.test:7001 -c "$1 killed$2 $3" & run=$!
        await() { until [ -e $1 ]; do kill -0 $run || exit 1; sleep 0.01; done; }
        await running; for gate in $(</proc/$run/task/$run/children); do grep -q gate /proc/$gate/comm && break; done; kill -STOP $gate
        while grep -L '^State:.T' /proc/$gate/task/*/status | grep -q .; do sleep 0.01; done
        touch stopped; await reported; kill -KILL $run; cat results"#;
    connected_as_everyone(|lab, internet| {
        assert_eq!(
            lab.host_with(
                script,
                &[&client, &lab.name(), either("namespaces", "landlock")]
            )
            .ok(),
            "True True\nFalse False"
        );
        let ended = format!("sunk killed{} 0", lab.name());
        eventually("the server sees the end", || {
            internet.log("servers").contains(&ended)
        });
    });
}

#[test]
pub fn without_network_in_the_policy_no_gate_starts() {
    connected_as_everyone(|lab, _| {
        assert_eq!(status_of_the_gate(lab, ""), "");
        assert_ne!(status_of_the_gate(lab, "--allow-host a.site.test"), "");
    });
}

fn status_of_the_gate(lab: &Lab, options: &str) -> String {
    let script = r#"coproc exec fumehood run $1 -c 'echo; read line'
        read <&${COPROC[0]}; for pid in $(</proc/$COPROC_PID/task/$COPROC_PID/children); do
            if grep -q gate /proc/$pid/comm; then cat /proc/$pid/status; tr -d '\0' </proc/$pid/environ; fi
        done; echo >&${COPROC[1]}; wait"#;
    lab.host_with(script, &[options]).ok().into()
}

#[test]
pub fn the_gate_is_a_process_of_its_own_with_no_privilege() {
    connected_as_everyone(|lab, _| {
        let status = status_of_the_gate(lab, "--allow-host a.site.test");
        for line in ["CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
            assert!(status.contains(line), "{status}");
        }
        assert!(!status.contains("RECEIPT="), "{status}");
        let ran = lab.run("--allow-host a.site.test -- true");
        assert!(ran.control("network", "evidence").contains(
            "Landlock refused it the host's root, and its filter refused it a Unix socket"
        ));
    });
}

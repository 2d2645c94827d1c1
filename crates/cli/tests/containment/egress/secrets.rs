//! A secret goes to its own host, in an authentication header, and never comes back.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use super::api::{API, SECRET, as_a_user, as_each_user};
use super::python;
use crate::landlock::either;

#[test]
pub fn a_stand_in_becomes_the_secret_in_an_authentication_header_and_nowhere_else() {
    as_each_user(|user| {
        let line = format!(
            r#"get --http1.1 {API}; get {API}; curl -sS -u "me:$KEY" {API}; curl -sS -H "X-Api-Key: $KEY" {API}"#
        );
        let ran = user.inside(SECRET, &line);
        assert_eq!(
            ran.ok(),
            format!("welcome in 1.1{}", "\nwelcome in 2.0".repeat(3))
        );
        assert_eq!(ran.hosts_reached(), ["api.site.test:9443"]);

        let mark = user.lab.name();
        let line = format!(
            r#"echo $KEY; get -H "X-Note: $KEY" -A "$KEY" -b "a=$KEY" -d "$KEY" "{API}/{mark}/$KEY?a=$KEY""#
        );
        let ran = user.inside(SECRET, &line);
        let (stand_in, reply) = ran.ok().split_once('\n').unwrap();
        assert_eq!((stand_in.len(), reply), (40, "welcome in 2.0"));
        let [request] = &user.requests_with(&mark)[..] else {
            panic!()
        };
        assert_eq!(
            request["headers"]["authorization"],
            format!("Bearer {}", user.key)
        );
        assert_eq!(
            request.to_string().matches(&user.key).count(),
            1,
            "{request}"
        );
        assert_eq!(request["body"], stand_in);
    });
}

#[test]
pub fn no_other_host_port_or_redirects_target_is_sent_the_secret() {
    as_a_user(|user| {
        let options =
            format!("{SECRET} --allow-host api.site.test:9444,other.test:9443,api.site.test:9080");
        for other in [
            "https://api.site.test:9444",
            "https://other.test:9443",
            "http://api.site.test:9080",
        ] {
            let line = format!("get {other}; get --location-trusted '{API}/redirect?to={other}'");
            assert_eq!(user.inside(&options, &line).ok(), "stranger\nstranger");
            assert_eq!(user.host(&line, "").ok().matches("welcome").count(), 2);
        }
        // Each of the two is read by the gate, and has only its own.
        let both = format!("{SECRET} --secret OTHER@other.test:9443");
        let run = format!(r#"OTHER=decoy-other fumehood run {both} -c "$1""#);
        let line = r#"curl -sS -u "a:$OTHER" https://other.test:9443; curl -sS -u "a:$KEY" https://other.test:9443"#;
        assert!(
            user.host(&run, line)
                .ok()
                .starts_with("welcome in 2.0\nfumehood denied")
        );
    });
}

#[test]
pub fn a_host_with_a_secret_is_sent_no_other_credential() {
    as_a_user(|user| {
        let mark = user.lab.name();
        for extra in [
            "-H 'Authorization: Bearer decoy-of-a-stranger'",
            r#"-H "Authorization: Bearer $KEY" -H 'X-Api-Key: decoy-of-a-stranger'"#,
            r#"-H "Authorization: Bearer decoy-of-a-stranger $KEY""#,
            r#"-u "$KEY:decoy-of-a-stranger""#,
            r#"-u "decoy-of-a-stranger-0123:$KEY""#,
            r#"-u "gitlab+deploy-token-decoy-of-a-stranger-0:$KEY""#,
            r#"-H "Authorization: Padding $KEY""#,
            r#"-H "X-Api-Key: $KEY" -H 'Sec-WebSocket-Protocol: api-key.decoy-of-a-stranger'"#,
            r#"-H "X-Api-Key: $KEY" -G -d access_token=decoy-of-a-stranger"#,
        ] {
            let line = format!("curl -sS {extra} {API}/{mark}");
            let ran = user.inside(SECRET, &line);
            assert!(ran.ok().contains("another credential"), "{ran:#?}");
            ran.network_denial("request", &format!("GET {API}/{mark}"));
            assert!(user.requests_with(&mark).is_empty() && !ran.stderr.contains("decoy-of"));
            let twin = user.inside(
                "--allow-host api.site.test:9443 --env KEY",
                &line.replace(&mark, ""),
            );
            assert!(twin.ok().starts_with("welcome"), "{twin:#?}");
        }
        let cleartext = "curl -sS http://api.site.test";
        let wide = format!("{SECRET} --allow-host api.site.test");
        user.inside(&wide, cleartext)
            .failed_with("--allow-host api.site.test:80");
        assert_eq!(user.inside(&format!("{wide}:80"), cleartext).ok(), "page");

        user.inside(SECRET, &format!("get -b session=decoy -r 0-9 -H 'Upgrade: websocket' -H 'Upgrade: h2c' --http1.1 {API}/{mark}")).ok();
        let headers = &user.requests_with(&mark)[0]["headers"];
        assert!(
            headers["cookie"].is_null()
                && headers["range"].is_null()
                && headers["upgrade"] == "websocket",
            "{headers}"
        );
    });
}

#[test]
pub fn a_host_with_a_secret_is_named_in_one_way_and_sent_no_header_in_disguise() {
    as_a_user(|user| {
        let others = [
            "x_api_key",
            "x.original.url",
            "sec_websocket_protocol",
            "accept_encoding",
            "x-forwarded-host",
            "accept-charset",
        ];
        let extra = others.map(|it| format!("-H '{it}: decoy'")).join(" ");
        for (version, host) in [("--http1.1", "host"), ("--http2", ":authority")] {
            let headers = |options: &str, kind: &str| {
                let mark = format!("{}{version}-{kind}", user.lab.name());
                let line =
                    format!("get {version} {extra} -H 'Host: API.site.test.:09443' {API}/{mark}");
                user.inside(options, &line).ok();
                user.requests_with(&mark)[0]["headers"].clone()
            };
            let (read, unread) = (
                headers(SECRET, "a"),
                headers("--allow-host api.site.test:9443", "b"),
            );
            assert!(
                read[host] == "api.site.test:9443" && unread[host] == "API.site.test.:09443",
                "{read} {unread}"
            );
            assert!(
                others
                    .iter()
                    .all(|it| read[it].is_null() && unread[it] == "decoy"),
                "{read} {unread}"
            );
        }
    });
}

#[test]
pub fn the_gate_verifies_by_no_authority_that_a_sandbox_could_have_written() {
    as_a_user(|user| {
        let impostor = user.internet.folder.join("impostor.pem");
        user.lab.file("project/.git/HEAD", "");
        let ask = |bundle: &str| {
            let run = format!(
                r#"cp {} {bundle}; SSL_CERT_FILE=$PWD/{bundle} fumehood run --secret KEY@api.site.test:9445 -c "$1""#,
                impostor.display()
            );
            user.host(&run, r#"curl -sS -u "a:$KEY" https://api.site.test:9445"#)
        };
        let ran = ask("project/bundle.pem");
        ran.failed_with("could not verify the server");
        ran.failed_with("bundle.pem is in a project");
        assert_eq!(ask("bundle.pem").ok(), "welcome in 2.0");
    });
}

#[test]
pub fn a_reply_is_scrubbed_of_the_secret_in_every_form() {
    as_a_user(|user| {
        let middle = user.key.get(6..16).unwrap();
        for version in ["--http1.1", "--http2"] {
            let line = format!(
                r#"get() {{ curl -sS {version} --compressed -H "Authorization: Bearer $KEY" "$@"; echo; }}
                for how in plain pieces gzip deflate; do get {API}/echo/$how; done
                get https://API.Site.Test:9443/echo/plain; get https://api.site.test.:9443/echo/plain
                for word in $(get {API}/echo/base64); do echo $word | base64 -d; echo; done
                for how in header trailer status; do get -H 'TE: trailers' -v {API}/echo/$how 2>&1 | grep '^<'; done; :"#
            );
            let (inside, outside) = (user.inside(SECRET, &line), user.host(&line, ""));
            assert!(outside.ok().matches(middle).count() >= 11, "{outside:#?}");
            assert!(!format!("{inside:?}").contains(middle), "{inside:#?}");
            assert!(inside.ok().matches("tandin0").count() >= 10, "{inside:#?}");
        }
        // The gate itself has put the key in Base64 here, and the server encodes that again.
        let line = format!(
            r#"for name in a ab abc; do set -- $(curl -sS -u $name:$KEY {API}/echo/whole)
            echo $1 | base64 -d | cut -c7- | base64 -d; echo $2 | tr a-f A-F | basenc -d --base16 | cut -c7- | base64 -d; done; :"#
        );
        assert_eq!(user.host(&line, "").ok().matches(middle).count(), 6);
        let inside = user.inside(SECRET, &line);
        assert!(
            inside.ok().matches("tandin0").count() == 6 && !inside.stdout.contains(middle),
            "{inside:#?}"
        );
    });
}

#[test]
pub fn what_cannot_be_searched_is_not_passed_on() {
    as_a_user(|user| {
        for version in ["--http1.1", "--http2"] {
            let line = format!("get {version} -N {API}/echo/broken");
            assert!(user.host(&line, "").stdout.starts_with("<decoy"));
            let ran = user.inside(SECRET, &line);
            assert!(ran.code != 0 && ran.stdout == "<", "{ran:#?}");
        }
        for route in ["brotli", "grpc | gzip -dcf"] {
            let line = format!("get --compressed {API}/echo/{route}");
            assert!(user.host(&line, "").ok().contains(&user.key));
            let ran = user.inside(SECRET, &line);
            assert!(
                ran.ok().starts_with("fumehood: the server compressed"),
                "{ran:#?}"
            );
        }
    });
}

#[test]
pub fn the_gate_verifies_the_server_and_the_name_that_was_dialled() {
    as_a_user(|user| {
        let mark = user.lab.name();
        let impostor = format!("get --insecure https://api.site.test:9445/{mark}");
        let ran = user.inside("--secret KEY@api.site.test:9445", &impostor);
        ran.failed_with("could not verify the server");

        let options = format!("{SECRET} --allow-host other.test:9443,203.0.113.10:9443");
        for line in [
            format!("get -H 'Host: other.test:9443' {API}/{mark}"),
            format!("get --http1.1 -H 'Host: other.test:9443' {API}/{mark}"),
            format!("get --http1.1 --request-target https://other.test:9443/{mark} {API}"),
        ] {
            assert!(
                user.inside(&options, &line)
                    .ok()
                    .contains("names another host"),
                "{line}"
            );
        }
        let by_address = format!("get --connect-to ::203.0.113.10: {API}/{mark}");
        user.inside(&options, &by_address)
            .failed_with("by its own name");
        let cleartext = format!("get http://api.site.test:9080/{mark}");
        user.inside("--secret KEY@api.site.test:9080", &cleartext)
            .failed_with("must come over TLS");
        assert!(user.requests_with(&mark).is_empty());
        for line in [impostor, by_address, cleartext] {
            assert!(user.host(&line, "").ok().starts_with("welcome"));
        }
    });
}

#[test]
pub fn only_a_host_with_a_secret_has_the_sandboxs_own_authority() {
    as_a_user(|user| {
        let line = r#"for host in api.site.test other.test; do curl -sSv https://$host:9443 2>&1 | sed -n 's/.*issuer: //p'; done
            tac $SSL_CERT_FILE | sed /BEGIN/q | tac | openssl x509 -noout -ext nameConstraints -pubkey"#;
        let options = format!("{SECRET} --allow-host other.test:9443");
        let [first, second] = [(); 2].map(|()| user.inside(&options, line));
        let words = Vec::from_iter(first.ok().split_whitespace()).join(" ");
        assert!(
            words.starts_with("CN=fumehood sandbox authority CN=authority"),
            "{words}"
        );
        assert!(
            words.contains(
                "critical Permitted: DNS:api.site.test DNS:invalid Excluded: IP:0.0.0.0/0.0.0.0"
            ),
            "{words}"
        );
        assert_ne!(first.ok(), second.ok());
    });
}

#[test]
pub fn cleartext_carries_a_secret_to_the_hosts_own_port_and_to_no_sandboxs() {
    as_a_user(|user| {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = server.local_addr().unwrap().port();
        let heard = std::thread::spawn(move || {
            let (mut client, _) = server.accept().unwrap();
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            let head = String::from_iter(lines.take_while(|it| !it.is_empty()));
            client.write_all(b"HTTP/1.0 200 OK\r\n\r\nthanks").unwrap();
            head
        });
        let ask = |port| {
            user.inside(
                &format!("--secret KEY@localhost:{port} --host-port {port}"),
                &format!("get localhost:{port}"),
            )
        };
        assert_eq!(ask(port).ok(), "thanks");
        assert!(heard.join().unwrap().contains(&user.key));

        // Below the ephemeral range, on a host that has no other user of them.
        let port: u16 = either(3010, 3011);
        let server = python(&format!(
            r#"server = socket.create_server(("127.0.0.1", {port})); print(flush=True)
client, _ = server.accept(); print(client.recv(999))"#
        ));
        let mut other = user.lab.command("fumehood");
        other.args([
            "run",
            "--timeout",
            "200",
            "--publish",
            &port.to_string(),
            "-c",
            &server,
        ]);
        let mut other = other.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(other.stdout.take().unwrap()).lines();
        lines.next();
        // Without namespaces it is the command that listens, and it goes on without its gate.
        let gate = format!("pkill -KILL -P {} -x fumehood-gate", other.id());
        user.lab.host(either("true", &gate)).ok();
        ask(port).failed_with("a sandbox serves that port");
        assert!(
            lines
                .map_while(Result::ok)
                .all(|line| !line.contains(&user.key))
        );
        other.wait().unwrap();
        let own = user.inside(
            &format!("--secret KEY@localhost:{port} --host-port {port} --publish {port}"),
            "true",
        );
        assert_eq!(own.code, 125, "{own:#?}");
    });
}

#[test]
pub fn events_bodies_and_websockets_stream_through_the_gate() {
    as_a_user(|user| {
        let mark = user.lab.name();
        // The last event is sent only once the first has arrived.
        for version in ["--http1.1", "--http2"] {
            let line = format!(
                "get {version} -N {API}/events/{mark} | {{ read first; echo $first; get {API}/release/{mark}; cat; }}"
            );
            assert_eq!(user.inside(SECRET, &line).ok(), "data: first\n\ndata: last");
        }
        let line = python(
            r#"def ask(head):
    peer = ssl.create_default_context().wrap_socket(socket.create_connection(("api.site.test", 9443)), server_hostname="api.site.test")
    peer.sendall(f"{head}\r\nHost: api.site.test:9443\r\nAuthorization: Bearer {os.environ[KEY]}\r\n\r\n".encode())
    return peer, peer.makefile("rb")
KEY = "KEY"
peer, reply = ask("POST /mirror HTTP/1.1\r\nTransfer-Encoding: chunked")
for word in b"one.", b"two.":
    peer.sendall(b"4\r\n%b\r\n" % word)
    print(next(line for line in reply if line.startswith(word)).decode().strip())
peer, reply = ask("GET / HTTP/1.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Key: a")
next(line for line in reply if line == b"\r\n")
def message():
    first, length = reply.read(2)
    return reply.read(length).decode() + ("" if first & 128 else message())
print(message())
peer.sendall(bytes([129, 129, 0, 0, 0, 0, 97]))
print(message())"#,
        );
        let (inside, outside) = (user.inside(SECRET, &line), user.host(&line, ""));
        assert_eq!(outside.ok(), format!("one.\ntwo.\n<{}>\nheard 7", user.key));
        assert!(
            inside.ok().starts_with("one.\ntwo.\n<standin0") && inside.ok().ends_with(">\nheard 7"),
            "{inside:#?}"
        );
    });
}

#[test]
pub fn a_secret_goes_through_the_hosts_proxy() {
    as_a_user(|user| {
        let run = r#"fumehood run --secret KEY@far.site.test:9443 -c "$1""#;
        let line = r#"curl -sS -u "a:$KEY" https://far.site.test:9443"#;
        user.host(run, line).failed_with("curl:");
        let ran = user.host(
            &format!("HTTPS_PROXY=http://worker:hunter2@203.0.113.80:3128 {run}"),
            line,
        );
        assert_eq!(ran.ok(), "welcome in 2.0");
    });
}

#[test]
pub fn native_only_what_works_with_an_allowed_host_works_with_a_secrets() {
    as_a_user(|user| {
        let early = format!(
            "head -c 5M /dev/zero >b; for n in 1 2 3 4 5; do get --data-binary @b {API}/early || exit; done | uniq"
        );
        for (line, expected) in [
            (early, "too large"),
            (
                format!("get {API}/headers; get --http1.1 {API}/headers"),
                "many\nmany",
            ),
            (
                format!("wget -qO- --header \"X-Api-Key: $KEY\" {API}"),
                "welcome in 1.1",
            ),
            (
                format!("curl -sS -u gitlab+deploy-token-12345:$KEY {API}"),
                "welcome in 2.0",
            ),
        ] {
            assert_eq!(user.inside(SECRET, &line).ok(), expected);
        }
        let both = format!("{SECRET},KEY@other.test:9443");
        assert_eq!(
            user.inside(&both, "get https://other.test:9443").ok(),
            "welcome in 2.0"
        );
        let replaced = user.inside(
            &format!("{SECRET} --env CURL_CA_BUNDLE=/dev/null"),
            &format!("get {API}"),
        );
        replaced.failed_with("with your CURL_CA_BUNDLE, programs will not trust the gate");
    });
}

#[test]
pub fn native_only_real_clients_trust_the_gate_with_no_set_up() {
    as_a_user(|user| {
        let repository = user.internet.folder.join("pushed").join(user.lab.name());
        let git = |words: &[&str]| {
            Command::new("git")
                .env_clear()
                .arg("--git-dir")
                .arg(&repository)
                .args(words)
                .output()
                .unwrap()
        };
        std::fs::create_dir_all(&repository).unwrap();
        git(&["init", "--bare"]);
        user.lab.file("src/Fetch.java", include_str!("Fetch.java"));
        user.lab.file("src/fetch.go", include_str!("fetch.go"));
        user.lab
            .host("cd src; CGO_ENABLED=0 GOPROXY=off go build fetch.go")
            .ok();
        let (go, options) = (user.lab.home.join("src/fetch"), "--read src");
        for (line, expected) in [
            (
                python(&format!(
                    r#"from urllib.request import *
print(urlopen(Request("{API}", headers={{"x-api-key": os.environ["KEY"]}})).read().decode())"#
                )),
                "welcome in 1.1",
            ),
            (
                format!(
                    r#"node -e 'fetch("{API}", {{headers: {{"x-api-key": process.env.KEY}}}}).then(it => it.text()).then(console.log)'"#
                ),
                "welcome",
            ),
            (
                format!("{} https://a:$KEY@api.site.test:9443", go.display()),
                "welcome in 2.0",
            ),
            (
                format!("java {}/src/Fetch.java {API}", user.lab.home.display()),
                "welcome in 2.0",
            ),
            (
                format!(
                    "cd $(mktemp -d) && git init -q && git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m pushed \
                     && git push -q https://me:$KEY@api.site.test:9443/git/{} HEAD:refs/heads/a && echo done",
                    user.lab.name()
                ),
                "done",
            ),
        ] {
            let without = user.inside(
                &format!("{options} --allow-host api.site.test:9443 --env KEY=other"),
                &line,
            );
            assert!(!without.stdout.starts_with(expected), "{without:#?}");
            let with = user.inside(&format!("{options} {SECRET}"), &line);
            assert!(with.ok().starts_with(expected), "{with:#?}");
        }
        assert_eq!(git(&["log", "--format=%s", "a"]).stdout, b"pushed\n");
    });
}

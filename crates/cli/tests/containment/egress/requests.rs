//! URL rules, which narrow a host to some methods and paths.

use super::api::{API, SECRET, as_a_user};

const RULE: &str = "--allow-url 'GET https://api.site.test:9443/files/open/**'";

#[test]
pub fn a_url_rule_allows_its_methods_and_paths_and_its_hint_allows_one_more() {
    as_a_user(|user| {
        let mark = user.lab.name();
        let line = format!(
            "curl -sS {API}/files/open/a; curl -sS --http1.1 --path-as-is {API}/files/x/../%6fpen/./b?c"
        );
        assert_eq!(
            user.inside(RULE, &line).ok(),
            "GET /files/open/a\nGET /files/open/b"
        );
        for (words, request) in [
            ("-d a", format!("POST /files/open/{mark}")),
            ("", format!("GET /files/opener/{mark}")),
        ] {
            let (method, path) = request.split_once(' ').unwrap();
            let line = format!("curl -sS --fail {words} {API}{path}");
            let ran = user.inside(RULE, &line);
            ran.failed_with("403");
            assert!(user.requests_with(path).is_empty());
            let fix = ran.network_denial("request", &format!("{method} {API}{path}"))["fix"]
                .as_str()
                .unwrap();
            assert_eq!(user.inside(&format!("{RULE} {fix}"), &line).ok(), request);
        }
    });
}

#[test]
pub fn no_other_spelling_of_a_request_passes_a_url_rule() {
    as_a_user(|user| {
        let mark = user.lab.name();
        let open = format!("{API}/files/open");
        let lines = [
            format!("{open}/../{mark}"),
            format!("{open}/%2e%2e/{mark}"),
            format!("{open}/..%2f{mark}"),
            format!("'{open}/..;/{mark}'"),
            format!("-X GET -d upload {open}/{mark}"),
            format!("-H 'X-HTTP-Method-Override: PUT' {open}/{mark}"),
            format!("{open}/{mark}?%5Fmethod=PUT"),
            format!("-H 'X-Original-URL: /' {open}/{mark}"),
            format!("--connect-to ::203.0.113.10: {API}/files/{mark}"),
        ];
        let line = lines
            .clone()
            .map(|words| format!("curl -s --path-as-is {words}"))
            .join("; ")
            + "; :";
        // A rule that allows the whole host does not widen one that narrows it.
        let wide = "--allow-host '*.site.test:9443,203.0.113.10:9443'";
        user.inside(&format!("{RULE} {wide}"), &line).ok();
        assert_eq!(
            user.requests_with(&mark),
            [(); 0].map(serde_json::Value::from)
        );
        user.inside(wide, &line).ok();
        assert_eq!(user.requests_with(&mark).len(), lines.len());

        let disguised = format!(
            "curl -s -H 'api_key: own' -H 'X_HTTP_Method_Override: PUT' {open}/{mark}-disguised"
        );
        for (options, count) in [(RULE, 0), (wide, 1)] {
            user.inside(options, &disguised).ok();
            let sent = user.requests_with(&format!("{mark}-disguised"));
            assert!(sent.iter().all(|it| it["headers"]["api_key"] == "own"));
            assert_eq!(
                sent.iter()
                    .filter(|it| it["headers"]["x_http_method_override"] == "PUT")
                    .count(),
                count
            );
        }
    });
}

#[test]
pub fn no_other_name_or_address_of_its_server_passes_a_url_rule() {
    as_a_user(|user| {
        let mark = user.lab.name();
        for (allowed, dialled) in [
            ("'*.site.test:9443'", "www.site.test:9443"),
            ("203.0.113.10:9443", "203.0.113.10:9443"),
        ] {
            let path = format!("/files/{mark}-{dialled}");
            let line = format!("curl -sS -H 'Host: api.site.test:9443' https://{dialled}{path}");
            let wide = format!("--allow-host {allowed}");
            let ran = user.inside(&format!("{RULE} {wide}"), &line);
            assert!(user.requests_with(&path).is_empty(), "{ran:#?}");
            let fix = ran.network_denial("connect", dialled)["fix"].as_str();
            let fix = fix.unwrap();

            // With the hint the gate reads that host too, and passes only its own requests.
            let both = format!("{RULE} {wide} {fix}");
            let ran = user.inside(&both, &line);
            assert!(ran.ok().contains("names another host"), "{ran:#?}");
            let own = format!("curl -sS https://{dialled}/files/a");
            assert_eq!(user.inside(&both, &own).ok(), "GET /files/a");

            assert_eq!(user.inside(&wide, &line).ok(), format!("GET {path}"));
        }
        // Another port of the same machine must be named, with its host.
        let (wide, line) = (
            format!("{RULE} --allow-host '*.site.test:9080'"),
            "curl -sS http://www.site.test:9080/files/a",
        );
        let ran = user.inside(&wide, line);
        let fix = ran.network_denial("connect", "www.site.test:9080")["fix"].as_str();
        let named = format!("{wide} {}", fix.unwrap());
        assert_eq!(user.inside(&named, line).ok(), "GET /files/a");
        // A rule for every request narrows nothing.
        let whole = "--allow-url '* https://api.site.test:9443/**' --allow-host '*.site.test:9080'";
        assert_eq!(user.inside(whole, line).ok(), "GET /files/a");

        let elsewhere = format!("{RULE} --allow-host other.test:9443");
        let line = "curl -sS https://other.test:9443/files/a";
        assert_eq!(user.inside(&elsewhere, line).ok(), "GET /files/a");
    });
}

#[test]
pub fn a_proxy_does_not_lead_another_name_past_a_url_rule() {
    as_a_user(|user| {
        let through_it = |options: &str| {
            let proxy = "HTTPS_PROXY=http://worker:hunter2@203.0.113.80:3128";
            let run = format!(r#"{proxy} fumehood run --receipt $RECEIPT {options} -c "$1""#);
            let line = "curl -sS -H 'Host: api.site.test:9443' https://www.site.test:9443/files/a";
            user.host(&run, line)
        };
        let wide = "--allow-host www.site.test:9443";
        through_it(&format!("{RULE} {wide}")).network_denial("connect", "www.site.test:9443");
        assert_eq!(through_it(wide).ok(), "GET /files/a");
    });
}

#[test]
pub fn a_request_that_is_read_names_no_other_site_to_a_front_end() {
    as_a_user(|user| {
        let headers_sent = |options: &str, end: &str| {
            let path = format!("/files/{}-{end}", user.lab.name());
            let names = "-H 'Host: WWW.site.test.:9443' -H 'X-Forwarded-Host: api.site.test' -H 'X_Forwarded_Host: api.site.test' -H 'Forwarded: host=api.site.test'";
            let line = format!("curl -sS --http1.1 {names} https://www.site.test:9443{path}");
            user.inside(options, &line).ok();
            user.requests_with(&path)[0]["headers"].clone()
        };
        let read = headers_sent("--allow-url '* https://www.site.test:9443/**'", "read");
        assert_eq!(read["host"], "www.site.test:9443");
        assert!(!read.to_string().contains("api.site.test"), "{read}");
        let unread = headers_sent("--allow-host www.site.test:9443", "unread");
        assert_eq!(unread.to_string().matches("api.site.test").count(), 3);
    });
}

/// Posts to the path `$MARK` in both versions of HTTP, with trailers.
const WITH_TRAILERS: &str = r#"node -e '
const trailers = { "x-checksum": "kept", "x-api-key": "decoy-of-a-stranger", x_auth_token: process.env.KEY ?? "none",
    cookie: "decoy", "x-http-method-override": "DELETE", "x-forwarded-host": "other.test" };
const [origin, path] = ["https://api.site.test:9443", process.env.MARK];
const old = require("https").request(origin + path, { method: "POST", headers: { trailer: Object.keys(trailers).join() } });
old.on("response", (reply) => reply.resume()).write("body");
old.addTrailers(trailers);
old.end();
const session = require("http2").connect(origin);
const stream = session.request({ ":method": "POST", ":path": path }, { waitForTrailers: true });
stream.on("wantTrailers", () => stream.sendTrailers(trailers)).on("close", () => session.close());
stream.resume().end("body");'"#;

#[test]
pub fn native_only_a_trailer_carries_nothing_that_a_header_is_judged_for() {
    as_a_user(|user| {
        for (number, (options, count)) in [
            (SECRET, 1),
            ("--allow-url 'POST https://api.site.test:9443/files/**'", 1),
            ("--allow-host api.site.test:9443", 6),
        ]
        .into_iter()
        .enumerate()
        {
            let path = format!("/files/{}-{number}", user.lab.name());
            user.inside(options, &format!("MARK={path} {WITH_TRAILERS}"))
                .ok();
            let requests = user.requests_with(&path);
            assert_eq!(requests.len(), 2);
            for request in requests {
                let trailers = request["trailers"].as_object().unwrap();
                assert!(
                    request["body"] == "body"
                        && trailers["x-checksum"] == "kept"
                        && trailers.len() == count,
                    "{request}"
                );
            }
        }
    });
}

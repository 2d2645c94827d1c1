//! URL rules, which narrow a host to some methods and paths.

use super::api::{API, as_a_user};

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

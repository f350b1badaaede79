//! Turns the command that a hint suggests into the equivalent HTTP request.

use eclusa::Remedy;
use serde_json::{Map, Value};

/// Returns the method and path, with any query or body. Unknown path parameters stay in braces.
pub(crate) fn route(remedy: &Remedy) -> String {
    let Remedy { subject, .. } = remedy;
    let (method, path) = match remedy.action {
        "message retry" if subject.is_empty() => ("POST", "/v1/messages/retry"),
        "rename" if subject.contains_key("job") => ("POST", "A/{section}/{job}/rename"),
        "resume" if subject.contains_key("job") => ("POST", "D/resume"),
        "verify" if subject.contains_key("application") && !subject.contains_key("job") => {
            ("POST", "/v1/mirrors/{application}/verify")
        }
        "checkpoint discard-owed" => ("POST", "C/checkpoint/discard-owed"),
        "checkpoint discard-set-aside" => ("DELETE", "C/set-aside"),
        "checkpoint keep" => ("POST", "C/checkpoint/keep"),
        "checkpoint reset" => ("POST", "C/checkpoint/reset"),
        "checkpoint retry-owed" => ("POST", "C/checkpoint/retry-owed"),
        "checkpoint retry-set-aside" => ("POST", "C/set-aside/retry"),
        "checkpoint set-aside" => ("GET", "C/set-aside"),
        "checkpoint show" => ("GET", "C/checkpoint"),
        "collect" => ("POST", "C/runs"),
        "connection set-password" => ("PUT", "/v1/connections/{name}/password"),
        "delete" => match subject.get("kind").and_then(Value::as_str) {
            Some("collector") => ("DELETE", "A/collectors/{job}"),
            Some("delivery") => ("DELETE", "A/deliveries/{job}"),
            Some("webhook") => ("DELETE", "A/webhooks/{job}"),
            _ => ("DELETE", "A/{section}/{job}"),
        },
        "doctor" => ("GET", "/v1/doctor"),
        "history" => ("GET", "A/history"),
        "message causes" => ("GET", "/v1/messages/causes"),
        "message discard" => ("POST", "/v1/messages/discard"),
        "message fail" => ("POST", "/v1/messages/{name}/fail"),
        "message list" => ("GET", "/v1/messages"),
        "message retry" => ("POST", "/v1/messages/{name}/retry"),
        "message replay" => ("POST", "D/replay"),
        "mirror reset" => ("POST", "/v1/mirrors/{application}/reset"),
        "plugin add" => ("POST", "/v1/plugins"),
        "plugin history" => ("GET", "A/status"),
        "plugin inspect" => ("GET", "/v1/plugins/{plugin}"),
        "plugin list" => ("GET", "/v1/plugins"),
        "plugin rollback" => ("POST", "A/plugin/rollback"),
        "plugin rollback --all" => ("POST", "/v1/rollout/rollback"),
        "plugin try" => ("POST", "A/plugin/try"),
        "plugin use" => ("PUT", "A/plugin"),
        "rename" => ("POST", "A/rename"),
        "resume" => ("POST", "A/resume"),
        "rollback" => ("POST", "A/rollback"),
        "status" => ("GET", "/v1/status"),
        "token confirm" => ("POST", "/v1/tokens/{name}/confirm"),
        "token revoke" => ("DELETE", "/v1/tokens/{name}"),
        "verify" => ("POST", "C/verify"),
        _ => return remedy.text.clone(),
    };
    let path = path.replace("C/", "A/collectors/{job}/").replace("D/", "A/deliveries/{job}/");
    let mut path = path.replace("A/", "/v1/applications/{application}/");
    for (name, value) in subject {
        path = path.replace(&format!("{{{name}}}"), value.as_str().unwrap_or_default());
    }
    let is_in_query = |option: &str| {
        method == "GET" || remedy.action == "message retry" && ["overwrite", "to"].contains(&option)
    };
    let (query, body): (Map<_, _>, Map<_, _>) =
        remedy.options.clone().into_iter().partition(|(option, _)| is_in_query(option));
    let mut request = format!("{method} {path}");
    if !query.is_empty() {
        request += &format!("?{}", serde_urlencoded::to_string(query).unwrap_or_default());
    }
    if !body.is_empty() {
        request += &format!(" {}", Value::from(body));
    }
    request
}

#[cfg(test)]
mod tests {
    use eclusa::{Language, Problem};
    use eclusa_core::Text;
    use serde_json::json;

    use super::*;

    fn for_api(hint: &str) -> String {
        with_details(hint, Map::new())
    }

    fn with_details(hint: &str, details: Map<String, Value>) -> String {
        let text = |_: Language| Text { message: String::new(), hint: Some(hint.into()) };
        let problem = Problem::from_parts("any".into(), text, None, details);
        let shown =
            eclusa::Audience { describe: route, sees_values: true }.apply(|| json!(problem));
        shown["hint"].as_str().unwrap().into()
    }

    #[test]
    fn a_command_becomes_its_route_with_its_arguments() {
        let cases = [
            (
                r#"Use "eclusa checkpoint reset a/b.c --to DATE", or eclusa status."#,
                r#"Use "POST /v1/applications/a/collectors/b.c/checkpoint/reset {"to":"DATE"}", or GET /v1/status."#,
            ),
            ("Veja: eclusa message list --state dead", "Veja: GET /v1/messages?state=dead"),
            (
                "eclusa plugin use a x@1.0.0+f.",
                r#"PUT /v1/applications/a/plugin {"plugin":"x@1.0.0+f"}."#,
            ),
            (
                "eclusa plugin rollback --rewind",
                r#"POST /v1/applications/{application}/plugin/rollback {"rewind":true}"#,
            ),
            (
                "have eclusa verify --repair remove",
                r#"have POST /v1/applications/{application}/collectors/{job}/verify {"repair":true} remove"#,
            ),
            (
                "eclusa plugin rollback --all x@1.0.0",
                r#"POST /v1/rollout/rollback {"plugin":"x@1.0.0"}"#,
            ),
            ("eclusa delete delivery a/b", "DELETE /v1/applications/a/deliveries/b"),
            ("eclusa verify a --repair", r#"POST /v1/mirrors/a/verify {"repair":true}"#),
            ("eclusa mirror reset a b.c.", r#"POST /v1/mirrors/a/reset {"collection":"b.c"}."#),
            ("eclusa history a.", "GET /v1/applications/a/history."),
            (
                "eclusa rollback a --to 3, or eclusa resume a/b",
                r#"POST /v1/applications/a/rollback {"to":3}, or POST /v1/applications/a/deliveries/b/resume"#,
            ),
            ("eclusa rename a b", r#"POST /v1/applications/a/rename {"name":"b"}"#),
            ("eclusa rename a/b c", r#"POST /v1/applications/a/{section}/b/rename {"name":"c"}"#),
            (
                "eclusa message replay --job a/b --revision 2",
                r#"POST /v1/applications/a/deliveries/b/replay {"revision":2}"#,
            ),
            (
                "eclusa message retry --job a~1/b --to JOB",
                r#"POST /v1/messages/retry?to=JOB {"job":"a~1/b"}"#,
            ),
            (
                "Give password (or password_env), once (or twice).",
                "Give password, once (or twice).",
            ),
            ("eclusa serve, eclusa statuses, eclusa ", "eclusa serve, eclusa statuses, eclusa "),
        ];
        for (hint, expected) in cases {
            assert_eq!(for_api(hint), expected);
        }
    }

    #[test]
    fn a_reset_takes_the_whole_name_of_the_collection() {
        let details = Map::from_iter([("collection".into(), "old orders".into())]);
        for name in ["old orders", "'old orders'", "\"old orders\""] {
            assert_eq!(
                with_details(&format!("eclusa mirror reset a {name} now"), details.clone()),
                r#"POST /v1/mirrors/a/reset {"collection":"old orders"} now"#
            );
        }
    }

    #[test]
    fn every_command_in_a_hint_has_a_route_or_needs_the_machine() {
        let catalogues = [
            include_str!("../../core/locales/en.ftl"),
            include_str!("../../core/locales/pt-BR.ftl"),
            include_str!("../../../guest/mongodb/locales/en.ftl"),
            include_str!("../../../guest/mongodb/locales/pt-BR.ftl"),
        ];
        let local = [
            "serve",
            "store",
            "deliver",
            "--help",
            "plugin keygen",
            "plugin push",
            "plugin sign",
            "plugin trust",
        ];
        let text = for_api(
            &catalogues.concat().replace("{ $job }", "a/b").replace("{ $", "").replace(" }", ""),
        );
        for rest in text.split("eclusa ").skip(1) {
            assert!(local.iter().any(|name| rest.starts_with(name)), "{:?}", rest.lines().next());
        }
    }
}

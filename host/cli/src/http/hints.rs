//! A hint names a command. For a caller over HTTP, that becomes the route which does the same.
//!
//! What only a configuration file can say stands in brackets, and is left out.
//!
//! It is done to the finished text, so it also serves the hints that the store holds, those of the
//! built-in plugin, and those that quote another.

use serde_json::{Map, Value};

const APPLICATION: &str = "/v1/applications/{application}";

/// Each command with its arguments, and its route. `A` stands for an application's path, `C` for a
/// collector's and `D` for a delivery's. Of two that begin alike, the longer is first.
const ROUTES: &[(&str, &str)] = &[
    ("checkpoint discard-owed JOB", "POST C/checkpoint/discard-owed"),
    ("checkpoint discard-set-aside JOB", "DELETE C/set-aside"),
    ("checkpoint keep JOB", "POST C/checkpoint/keep"),
    ("checkpoint reset JOB", "POST C/checkpoint/reset"),
    ("checkpoint retry-owed JOB", "POST C/checkpoint/retry-owed"),
    ("checkpoint retry-set-aside JOB", "POST C/set-aside/retry"),
    ("checkpoint set-aside JOB", "GET C/set-aside"),
    ("checkpoint show JOB", "GET C/checkpoint"),
    ("collect JOB", "POST C/runs"),
    ("connection set-password NAME", "PUT /v1/connections/{name}/password"),
    ("doctor", "GET /v1/doctor"),
    ("message causes", "GET /v1/messages/causes"),
    ("message discard", "POST /v1/messages/discard"),
    ("message fail NAME", "POST /v1/messages/{name}/fail"),
    ("message list", "GET /v1/messages"),
    ("message retry NAME", "POST /v1/messages/{name}/retry"),
    ("message replay", "POST D/replay"),
    ("plugin add", "POST /v1/plugins"),
    ("plugin history APP", "GET A/status"),
    ("plugin inspect", "GET /v1/plugins/{plugin}"),
    ("plugin list", "GET /v1/plugins"),
    ("plugin rollback APP", "POST A/plugin/rollback"),
    ("plugin try APP PLUGIN", "POST A/plugin/try"),
    ("plugin use APP PLUGIN", "PUT A/plugin"),
    ("resume", "POST A/resume"),
    ("status", "GET /v1/status"),
    ("token confirm NAME", "POST /v1/tokens/{name}/confirm"),
    ("token revoke NAME", "DELETE /v1/tokens/{name}"),
    ("verify JOB", "POST C/verify"),
];

/// The flags that take no value, each with the key and the value that it sets.
const SWITCHES: [(&str, &str, bool); 4] = [
    ("repair", "repair", true),
    ("rewind", "rewind", true),
    ("no-probation", "probation", false),
    (OVERWRITE, OVERWRITE, true),
];

/// The flag that a retry takes in its query.
const OVERWRITE: &str = "overwrite";

const OF_FILES: [&str; 3] = ["_env", "_file", "TOML"];

pub(super) fn for_api(hint: &str) -> String {
    let hint = without_files(hint);
    let mut reworded = String::new();
    let mut rest = hint.as_str();
    while let Some((before, command)) = rest.split_once("eclusa ") {
        let found = ROUTES.iter().find_map(|(pattern, route)| translate(command, pattern, route));
        let route;
        (route, rest) = found.unwrap_or(("eclusa ".into(), command));
        reworded.extend([before, &route]);
    }
    reworded + rest
}

fn without_files(hint: &str) -> String {
    let mut parts = hint.split(" (");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |kept, part| match part.split_once(')') {
        Some((aside, rest)) if OF_FILES.iter().any(|word| aside.contains(word)) => kept + rest,
        _ => kept + " (" + part,
    })
}

/// The route for the command at the start of `text`, and the text after that command.
fn translate<'a>(text: &'a str, pattern: &str, route: &str) -> Option<(String, &'a str)> {
    let is_argument = |word: &&str| word.starts_with(char::is_uppercase);
    let name = Vec::from_iter(pattern.split(' ').take_while(|word| !is_argument(word))).join(" ");
    let mut rest = text.strip_prefix(&name).filter(|rest| !rest.starts_with(is_word))?;
    let (method, path) = route.split_once(' ')?;
    let mut path = match path.split_at(1) {
        ("A", tail) => format!("{APPLICATION}{tail}"),
        ("C", tail) => format!("{APPLICATION}/collectors/{{job}}{tail}"),
        ("D", tail) => format!("{APPLICATION}/deliveries/{{job}}{tail}"),
        _ => path.to_owned(),
    };
    let mut keys = Map::new();
    for argument in pattern.split(' ').filter(is_argument) {
        let Some((value, after)) = word(rest).filter(|(value, _)| !value.starts_with("--")) else {
            break;
        };
        match (argument, value.split_once('/')) {
            ("JOB", Some((application, job))) => {
                path = path.replace("{application}", application).replace("{job}", job)
            }
            ("JOB", None) => break,
            ("APP", _) => path = path.replace("{application}", value),
            ("PLUGIN", _) => drop(keys.insert("plugin".into(), value.into())),
            _ => path = path.replace("{name}", value),
        }
        rest = after;
    }
    while let Some((flag, after)) =
        word(rest).and_then(|(own, after)| Some((own.strip_prefix("--")?, after)))
    {
        let (key, value, after) = match SWITCHES.iter().find(|(own, ..)| *own == flag) {
            Some((_, key, value)) => (*key, Value::from(*value), after),
            None => word(after).map(|(value, after)| (flag, value.into(), after))?,
        };
        keys.insert(key.into(), value);
        rest = after;
    }
    // Without an id, a command on one message takes a filter.
    let mut path = path.replace("/messages/{name}/retry", "/messages/retry");
    if path.ends_with("/retry") && keys.shift_remove(OVERWRITE).is_some() {
        path += "?overwrite=true";
    }
    let keys = match method {
        _ if keys.is_empty() => String::new(),
        "GET" => format!("?{}", serde_urlencoded::to_string(&keys).ok()?),
        _ => format!(" {}", Value::from(keys)),
    };
    Some((format!("{method} {path}{keys}"), rest))
}

/// The word after a space, without the full stop that may end its sentence.
fn word(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix(' ')?;
    let word = text.split(|c| !is_word(c) && !"./@+".contains(c)).next()?.trim_end_matches('.');
    (!word.is_empty()).then(|| text.split_at(word.len()))
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || "-_".contains(c)
}

#[cfg(test)]
mod tests {
    use super::*;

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
    fn every_command_in_a_hint_has_a_route_or_needs_the_machine() {
        let catalogues = [
            include_str!("../../../runtime/locales/en.ftl"),
            include_str!("../../../runtime/locales/pt-BR.ftl"),
            include_str!("../../../../guest/mongodb/locales/en.ftl"),
            include_str!("../../../../guest/mongodb/locales/pt-BR.ftl"),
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
            assert!(local.iter().any(|own| rest.starts_with(own)), "{:?}", rest.lines().next());
        }
    }
}

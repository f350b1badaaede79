use proptest::prelude::*;
use serde_json::{Value, json};

use crate::uri::Uri;
use crate::{Application, Configuration, Schedule, Table};

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        "(?s).{0,12}".prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        any::<bool>().prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec(("(?s).{0,6}", inner), 0..4).prop_map(Value::from_iter)
        ]
    })
}

proptest! {
    #![proptest_config(eclusa_testing::seeded(256))]

    #[test]
    fn toml_and_json_give_back_the_same_keys_in_the_same_order(name in "(?s).{1,6}", value in value()) {
        let json = json!({ "applications": { &name: { "collectors": { &name: { "z": value, "a": 1 } } } } }).to_string();
        let parsed = Configuration::parse(&json).unwrap();
        prop_assert_eq!(&parsed.to_json().to_string(), &json);
        prop_assert_eq!(Configuration::parse(&parsed.to_toml()).unwrap().to_json().to_string(), json);
    }

    #[test]
    fn a_uri_with_a_password_is_never_accepted_or_quoted(
        before in "[ -~]{0,6}",
        after in "[ -~]{0,6}",
        rest in "(/db)?(/\\?appName=a)?",
    ) {
        let problem = Uri::parse(
            &format!("mongodb://user:{before}hunter2{after}@host{rest}"),
            &mut Vec::new(),
        ).unwrap_err();
        let shown = format!("{problem:?}");
        prop_assert!(!shown.contains("hunter2"));
    }
}

#[test]
fn cron_follows_its_time_zone_through_a_change_of_clocks() {
    let keys = json!({ "cron": "0 8 * * *", "time_zone": "Europe/Lisbon" });
    let schedule = Schedule::read(&mut Table::of(&keys).unwrap()).unwrap().0.unwrap();
    let winter = schedule.after("2026-03-28T00:00:00Z".parse().unwrap()).unwrap();
    assert_eq!(
        [winter, schedule.after(winter).unwrap()].map(|tick| tick.to_string()),
        ["2026-03-28T08:00:00Z", "2026-03-29T07:00:00Z"]
    );
}

#[test]
fn a_null_leaves_a_table_of_keys_a_table() {
    let saved = r#"{"applications": {"a": {"variables": {"gone": null, "list": [null]}}}}"#;
    let again = Configuration::parse(&Configuration::parse(saved).unwrap().to_toml()).unwrap();
    assert_eq!(again.to_json()["applications"]["a"]["variables"], json!({ "list": "[null]" }));
}

#[test]
fn a_table_that_is_read_as_a_struct_names_the_key_at_fault_and_its_bounds() {
    let read = |limits, host| {
        let deliveries = json!({ "d": { "collection": "out", "host": host } });
        let definition = json!({ "connection": "db", "limits": limits, "deliveries": deliveries });
        Application::read("a", &definition)
    };
    let limits = json!({ "memory": " 4MiB", "cpu": "1.5S", "cursors": "3", "log": "" });
    let application = read(limits, json!({ "lookup": "b, c, b", "allow_delete": "True" })).unwrap();
    let (limits, host) = (application.limits, &application.jobs[0].host);
    assert_eq!((limits.memory, limits.cursors, limits.log), (4 << 20, 3, 64 << 10));
    assert_eq!(limits.cpu.as_millis(), 1500);
    assert!(host.allow_delete && host.lookup == ["b", "c"]);

    for (limits, host, field, words) in [
        (
            json!({ "a": 1, "log": -1, "memory": 1 }),
            json!({}),
            "limits.memory",
            "2.0 MiB to 4.0 GiB",
        ),
        (json!({ "cursors": 0 }), json!({}), "limits.cursors", "1 to 1000, found 0"),
        (json!({ "cpu": "a://b:c@d" }), json!({}), "limits.cpu", "duration, found \"…\""),
        (
            json!({}),
            json!({ "allow_delete": 1 }),
            "deliveries.d.host.allow_delete",
            "true or false",
        ),
        (
            json!({}),
            json!({ "mark": "delivered" }),
            "deliveries.d.host.mark",
            "allow_delete, lookup",
        ),
    ] {
        let problem = read(limits, host).unwrap_err();
        assert_eq!(problem.field(), Some(&*format!("applications.a.{field}")));
        let shown = json!(problem);
        let text = [&shown["message"], &shown["hint"]].map(|text| text.as_str().unwrap()).concat();
        assert!(text.contains(words), "{text}");
    }
}

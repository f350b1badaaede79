//! Each role in each language, built by the commands of its own README and then put to work.

use std::fs;

use bson::doc;
use eclusa::{Problem, Rehearsal};
use eclusa_tests::root;
use serde_json::{Value, json};

use crate::examples::shell;
use crate::fixture::{Plant, alone, at, expect};

/// `tools` is the folder in which the language keeps what it has fetched or built.
async fn every_role(template: &str, tools: &str) -> Plant {
    let _alone = alone().await;
    let plant = Plant::new().await;
    for role in ["delivery", "transformer", "collector"] {
        let name = format!("my-{role}");
        plant.eclusa.run(&["plugin", "new", &name, "--template", template, "--role", role]).ok();
        let readme = fs::read_to_string(plant.eclusa.path(&format!("{name}/README.md"))).unwrap();
        let commands = readme.split("```").find_map(|block| block.strip_prefix("sh")).unwrap();
        // One place for all three, so that the tools are fetched once.
        let enter = format!("mkdir -p tools; mv {name} work; mv tools work/{tools}; cd work");
        shell(&plant, &format!("{enter} {commands} eclusa plugin add {name}.wasm"));
        shell(&plant, &format!("mv work/{tools} tools; mv work {name}"));
    }
    stores_buckets(&plant).await;
    converts_units(&plant).await;
    raises_alarms(&plant).await;
    plant
}

async fn stores_buckets(plant: &Plant) {
    plant.delivery(json!({ "plugin": "my-delivery", "span": "1m", "collection": "buckets" })).await;
    let reading = |second: i32| {
        json!({ "tag": "a", "value": second, "at": format!("2024-03-01T08:00:0{second}Z") })
            .to_string()
    };
    plant.eclusa.feed(&["deliver", "app/d"], [reading(2), reading(1), reading(1)].concat()).ok();
    let bucket = doc! { "start": at(0), "low": 1, "high": 2, "samples": { "$size": 2 } };
    assert_eq!(plant.count("buckets", bucket).await, 1);
}

async fn converts_units(plant: &Plant) {
    let transformer = json!({ "plugin": "my-transformer", "settings": { "unit": "K" } });
    plant.delivery(json!({ "transformer": transformer })).await;
    plant
        .eclusa
        .feed(&["deliver", "app/d"], r#"{"at": 1, "unit": "C", "values": {"a": 0, "b": 100}}"#)
        .ok();
    let readings = [("a", 273.15), ("b", 373.15)]
        .map(|(tag, value)| doc! { "tag": tag, "value": value, "at": 1 });
    assert_eq!(plant.written().await, readings);

    plant.collection("out").drop().await.unwrap();
    let scan = |at| format!(r#"{{"at": {at}, "unit": "K", "values": {{"a": 1}}}}"#);
    plant.deliver(["1772366400123456789", "2.0", "2"].map(scan).concat()).await;
    let kept = [bson::Bson::Int64(1_772_366_400_123_456_789), 2.0.into(), 2.into()];
    assert_eq!(plant.written().await, kept.map(|at| doc! { "tag": "a", "value": 1.0, "at": at }));
}

async fn raises_alarms(plant: &Plant) {
    plant
        .insert(
            (0..).zip([1, 9, 9, 2]).map(|(n, value)| doc! { "n": n, "tag": "a", "value": value }),
        )
        .await;
    plant.collector(json!({ "plugin": "my-collector", "above": 5 })).await;
    let alarms = [(9, true), (2, false)]
        .map(|(value, alarm)| json!({ "tag": "a", "value": value, "alarm": alarm }));
    assert_eq!([plant.collect().await, plant.collect().await], [&alarms[..], &[]]);
}

/// Makes these edits to the project of the transformer, and has `plugin dev` show that it now adds
/// the field `checked` to a retained message.
async fn edit(plant: &Plant, tools: &str, edits: &str) {
    let _alone = alone().await;
    plant.send([json!({ "at": 1, "unit": "C", "values": { "a": 0 } })]).await;
    let enter = format!("mv my-transformer work; mv tools work/{tools}; cd work");
    let dev =
        "eclusa message export >cases-live.json; eclusa plugin dev app --once || echo exit $?";
    let printed = shell(plant, &format!("{enter}; {edits}; {dev}"));
    let expected = ["FAILED app/d ", "insert.checked: ", "1 compared: 1 different", "exit 1"];
    assert!(expected.iter().all(|words| printed.contains(words)), "{printed}");
    assert!(!printed.contains("without a crash"), "{printed}");
}

/// A project of `tests/projects`, whose payloads say in `do` what it should do.
struct Edited(Plant);

impl Edited {
    async fn added(plant: Plant) -> Self {
        shell(&plant, "eclusa plugin add work/my-transformer.wasm");
        plant.eclusa.line("plugin use app my-transformer@1.0.1 --no-probation").ok();
        Self(plant)
    }

    async fn call(&self, payload: Value) -> Result<Vec<Value>, Problem> {
        let names = json!({ "names": [{ "_id": 1, "name": "Pump" }] });
        let case = json!({ "role": "transformer", "input": [payload], "collections": names });
        let case: Rehearsal = serde_json::from_value(case).unwrap();
        Ok(self.0.runtime.rehearse("my-transformer@1.0.1", &case).await?.output)
    }

    async fn gives(&self, payload: Value, expected: Value) {
        assert_eq!(self.call(payload).await, Ok(vec![expected]));
    }

    async fn crashes(&self, action: &str, words: &[&str]) {
        let problem = self.call(json!({ "do": action, "private": 1 })).await.unwrap_err();
        expect(&problem, "plugin_trapped", words);
        assert!(!json!(problem).to_string().contains("private"), "{problem}");
    }

    /// `source` is the path of its main file, and `name` what that is called in the project.
    async fn does_what_both_languages_do(&self, source: &str, name: &str) {
        let text = fs::read_to_string(root().join("tests/projects").join(source)).unwrap();
        let line = 1 + text.lines().position(|line| line.contains("no tag in")).unwrap();
        self.crashes("raise", &["Error: no tag in ", &format!("… at {name}:{line}")]).await;
        self.crashes("text", &["transform must return a", "of payloads, and returned str"]).await;
        let not_a_number = self.0.rejection(r#"{"do": "nan"}"#).await;
        expect(&not_a_number, "value_invalid", &["NaN at $.values.1", "$numberDouble"]);
        self.gives(json!({ "do": "look_up" }), json!({ "_id": 1, "name": "Pump" })).await;
        // Each side of a repeated and of a skipped hour.
        for (zone, at, local) in [
            ("America/Sao_Paulo", "2026-03-01T02:00:00.250Z", "2026-02-28T23:00:00.250-03:00"),
            ("Asia/Kolkata", "2026-03-01T00:00:00Z", "2026-03-01T05:30:00.000+05:30"),
            ("America/New_York", "2026-11-01T05:30:00Z", "2026-11-01T01:30:00.000-04:00"),
            ("America/New_York", "2026-11-01T06:30:00Z", "2026-11-01T01:30:00.000-05:00"),
            ("Europe/Berlin", "2026-03-29T00:30:00Z", "2026-03-29T01:30:00.000+01:00"),
            ("Europe/Berlin", "2026-03-29T01:00:00Z", "2026-03-29T03:00:00.000+02:00"),
        ] {
            let payload = json!({ "do": "local", "zone": zone, "at": at });
            self.gives(payload, json!({ "text": local })).await;
        }
    }
}

#[tokio::test]
#[ignore = "builds projects of its own"]
async fn in_rust() {
    let plant = every_role("rust", "target").await;
    edit(&plant, "target", r#"sed -i 's/"tag": tag,/& "checked": true,/' src/lib.rs"#).await;
}

#[tokio::test]
#[ignore = "needs Python and PyPI"]
async fn in_python_with_what_authors_add_and_get_wrong() {
    let plant = every_role("python", ".venv").await;
    let source = root().join("tests/projects/python/app.py");
    let edits = format!(
        "mv app.py units.py; cp '{}' .; printf 'tzdata\\npython-dateutil\\n' >>requirements.txt",
        source.display()
    );
    edit(&plant, ".venv", &edits).await;
    let edited = Edited::added(plant).await;
    edited.does_what_both_languages_do("python/app.py", "app.py").await;
    edited.crashes("import", &["No module named 'colorsys'", "at the top of a file"]).await;
    let found = json!({
        "at": { "$date": "2026-03-01T08:00:00.000Z" },
        "text": "ação",
        "common": "b",
        "id": "886313e1-3b8a-5372-9b90-0c9aee199e5d",
        "price": { "$numberDecimal": "7.10" },
    });
    edited.gives(json!({ "do": "library" }), found).await;
}

#[tokio::test]
#[ignore = "needs Node.js and npm"]
async fn in_javascript_with_what_authors_add_and_get_wrong() {
    let plant = every_role("js", "node_modules").await;
    let source = root().join("tests/projects/js/plugin.js");
    let edits = format!(
        "mv plugin.js units.js; cp '{}' .; npm install --silent change-case@5
        sed -i s/transformer-plugin/connector-plugin/ build.sh; npm run --silent check",
        source.display()
    );
    edit(&plant, "node_modules", &edits).await;
    let edited = Edited::added(plant).await;
    edited.does_what_both_languages_do("js/plugin.js", "plugin.js").await;
    edited.crashes("locale", &["no Intl", "localTime(date, zone)", "plugin.js:"]).await;
    edited.gives(json!({ "do": "package" }), json!({ "name": "boiler_room" })).await;

    let numbers = r#"{"a":[2.0,2,7.10,-0.0,1e3],"b":{"a":2},"c":0.12345678901234567890,"d":-9007199254740993}"#;
    for (action, value, expected) in [
        ("same", numbers, numbers),
        ("next", "9007199254740992", "9007199254740993"),
        ("renamed", "2.0", r#"{"other":2.0,"next":3}"#),
        ("beside", "2.0", r#"{"count":2,"value":2.0,"isTwo":true}"#),
    ] {
        let job = json!({ "collection": "out", "transformer": "my-transformer" });
        let payload = format!(r#"{{"do":"{action}","value":{value}}}"#);
        let preview = edited.0.runtime.preview_delivery("app/d", job, &payload).await.unwrap();
        assert_eq!(preview.steps[0].payloads[0].get(), expected);
    }
    let case = json!({ "role": "collector", "input": [{ "n": 2.0 }, { "n": 3 }] });
    let case = serde_json::from_value(case).unwrap();
    let collected = edited.0.runtime.rehearse("my-transformer@1.0.1", &case).await.unwrap();
    assert_eq!(collected.output, vec![json!({ "n": 2.0 }); 20]);
}

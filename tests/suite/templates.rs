//! Each role in each language, built by the commands of its own README and then put to work.

use bson::doc;
use serde_json::json;

use crate::examples::shell;
use crate::fixture::{Plant, alone, at};

/// `tools` is the folder in which the language keeps what it has fetched or built.
async fn every_role(template: &str, tools: &str) -> Plant {
    let _alone = alone().await;
    let plant = Plant::new().await;
    for role in ["delivery", "transformer", "collector"] {
        let name = format!("my-{role}");
        plant.eclusa.run(&["plugin", "new", &name, "--template", template, "--role", role]).ok();
        let readme =
            std::fs::read_to_string(plant.eclusa.path(&format!("{name}/README.md"))).unwrap();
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

#[tokio::test]
#[ignore = "builds projects of its own"]
async fn in_rust() {
    every_role("rust", "target").await;
}

#[tokio::test]
#[ignore = "needs Python and PyPI"]
async fn in_python_where_a_crash_is_shown_without_what_was_printed() {
    let plant = every_role("python", ".venv").await;
    let _alone = alone().await;
    let readme = std::fs::read_to_string(plant.eclusa.path("my-transformer/README.md")).unwrap();
    let build = readme.lines().find(|line| line.contains(" componentize ")).unwrap();
    let crash =
        r"s/^        unit = wanted_unit(job)/        print(messages, flush=True); unit = 1 \/ 0/";
    let edit = format!("sed -i '{crash}; s/1.0.0/1.0.1/' *.py");
    shell(
        &plant,
        &format!(
            "mv my-transformer work; mv tools work/.venv; cd work; {edit}; {build}; eclusa plugin add *.wasm"
        ),
    );
    plant.delivery(json!({ "transformer": "my-transformer" })).await;
    plant.eclusa.line("plugin use app my-transformer@1.0.1 --no-probation").ok();
    let problem = plant.try_deliver(r#""a private payload""#).await.0.stopped.unwrap();
    crate::fixture::expect(&problem, "plugin_trapped", &["ZeroDivisionError"]);
    assert!(!json!(problem).to_string().contains("private"), "{problem}");
}

#[tokio::test]
#[ignore = "needs Node.js and npm"]
async fn in_javascript_where_an_exception_is_shown_with_its_line() {
    let plant = every_role("js", "node_modules").await;
    let source = r#"export const plugin = { describe: () => '{"name": "faulty", "version": "1.0.0"}' };
        export const collector = {
            validate: () => ({ warnings: [], traits: [], needs: "" }),
            collect(job, reader) {
                for (let query = 0; query < 20; query += 1) {
                    const cursor = reader.find("in", new Uint8Array([5, 0, 0, 0, 0]));
                    while (cursor.next().length > 0);
                }
                undefined.toUpperCase();
            },
        };"#;
    plant.eclusa.write("my-collector/plugin.js", source);
    let _alone = alone().await;
    shell(
        &plant,
        "mv tools my-collector/node_modules; cd my-collector; npm run build; eclusa plugin add *.wasm",
    );
    plant.collector(json!({ "plugin": "faulty" })).await;
    crate::fixture::expect(
        &plant.failure().await,
        "plugin_trapped",
        &["TypeError", "toUpperCase", "plugin.js:9"],
    );
}

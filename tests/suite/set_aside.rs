//! Documents that cannot be handed over.

use bson::{RawDocumentBuf, doc};
use serde_json::{Value, json};

use crate::fixture::{Plant, SINCE, UNDONE, at, expect, on_both_stores, queue, readings};
use crate::watch::watching;

on_both_stores!(each_way_of_collecting_goes_past_it_and_back_for_it);

/// Stores 0 to 2, of which 1 has a name in Latin-1.
async fn insert_with_a_bad_one(plant: &Plant) {
    let mut bytes = doc! { "_id": 1, "n": 1, "at": at(1), "name": "S?o" }.to_vec().unwrap();
    let mark = bytes.windows(3).position(|text| text == b"S?o").unwrap();
    bytes[mark + 1] = 0xe3;
    plant.insert(readings(0..1)).await;
    let source = plant.collection("in").clone_with_type::<RawDocumentBuf>();
    source.insert_one(RawDocumentBuf::from_bytes(bytes).unwrap()).await.unwrap();
    plant.insert(readings(2..3)).await;
}

async fn mend(plant: &Plant) {
    let name = doc! { "$set": { "name": "São" } };
    plant.collection("in").update_one(doc! { "_id": 1 }, name).await.unwrap();
}

/// The exit code of `eclusa collect`, and a field of each payload.
fn collect(plant: &Plant, pointer: &str) -> (Option<i32>, Vec<Value>) {
    let printed = plant.eclusa.line("collect app/c");
    let field = |line: &str| line.parse::<Value>().unwrap().pointer(pointer).unwrap().clone();
    (printed.code, printed.out.lines().map(field).collect())
}

fn keys(plant: &Plant) -> Value {
    let status = plant.eclusa.line("status app --json").json();
    let listed = status["collectors"][0]["set_aside_documents"].as_array().unwrap();
    listed.iter().map(|document| document["key"].clone()).collect()
}

async fn each_way_of_collecting_goes_past_it_and_back_for_it(plant: Plant) {
    let since: Value = SINCE.parse().unwrap();
    let jobs = [
        json!({ "filter": since }),
        json!({ "filter": since, "sort": { "n": 1 }, "projection": { "_id": 0 }, "format": "ejson" }),
        json!({ "pipeline": [{ "$match": since }, { "$sort": { "n": 1 } }, { "$limit": 9 }] }),
        queue(json!({ "filter": UNDONE })),
    ];
    for job in jobs {
        insert_with_a_bad_one(&plant).await;
        plant.collector(job.clone()).await;
        let pointer = if job.get("format").is_some() { "/n/$numberInt" } else { "/n" };
        let numbers = |code, numbers: &[i32]| {
            let spell = |n: &i32| if pointer == "/n" { json!(n) } else { json!(n.to_string()) };
            (Some(code), Vec::from_iter(numbers.iter().map(spell)))
        };
        assert_eq!(collect(&plant, pointer), numbers(1, &[0, 2]), "{job}");
        assert_eq!(plant.count("in", doc! { "_id": 1, "done": null }).await, 1);
        assert_eq!(collect(&plant, pointer), numbers(0, &[]), "{job}");

        plant.eclusa.line("checkpoint retry-set-aside app/c").ok();
        assert_eq!(collect(&plant, pointer), numbers(1, &[]), "{job}");
        assert_eq!(keys(&plant), json!([{ "_id": 1 }]), "{job}");
        mend(&plant).await;
        plant.eclusa.line("checkpoint retry-set-aside app/c").ok();
        assert_eq!(collect(&plant, pointer), numbers(0, &[1]), "{job}");
        assert_eq!((collect(&plant, pointer), keys(&plant)), (numbers(0, &[]), json!([])), "{job}");

        plant.collection("in").drop().await.unwrap();
        plant.eclusa.line("checkpoint reset app/c").ok();
    }
}

#[tokio::test]
async fn a_plain_query_names_it_for_as_long_as_it_meets_it() {
    let plant = Plant::new().await;
    insert_with_a_bad_one(&plant).await;
    plant.collector(json!({})).await;
    let (run, _) = plant.run(json!({})).await.unwrap();
    expect(&run.warnings[0], "document_set_aside", &[r#"{"_id":1}"#, "UTF-8", "retry-set-aside"]);
    assert_eq!(collect(&plant, "/n"), (Some(1), vec![json!(0), json!(2)]));
    assert_eq!(keys(&plant), json!([{ "_id": 1 }]));
    mend(&plant).await;
    assert_eq!((plant.numbers().await, keys(&plant)), (vec![0, 1, 2], json!([])));
}

#[tokio::test]
async fn a_watch_goes_past_it_in_the_stream_and_in_the_copy() {
    for copies in [false, true] {
        let plant = watching(json!({ "copy_existing": copies })).await;
        if !copies {
            plant.collect().await;
        }
        insert_with_a_bad_one(&plant).await;
        assert_eq!(collect(&plant, "/key/_id"), (Some(1), vec![json!(0), json!(2)]));
        assert_eq!(keys(&plant), json!([{ "_id": 1 }]));
        mend(&plant).await;
        plant.eclusa.line("checkpoint retry-set-aside app/c").ok();
        assert_eq!(collect(&plant, "/operation"), (Some(0), vec![json!("copy"), json!("update")]));
        assert_eq!(keys(&plant), json!([]));
    }
}

#[tokio::test]
async fn so_it_is_with_one_that_is_too_large_as_text() {
    let huge = doc! { "_id": 1, "n": 1, "at": at(1), "dump": "\u{1}".repeat(12 << 20) };
    let found = Plant::new().await;
    let watched = watching(json!({})).await;
    found.collector(json!({ "filter": SINCE })).await;
    watched.collect().await;
    for (plant, pointer) in [(found, "/n"), (watched, "/document/n")] {
        plant.insert(readings(0..1).chain([huge.clone()]).chain(readings(2..3))).await;
        let (run, text) = plant.run(json!({})).await.unwrap();
        expect(&run.warnings[0], "document_set_aside", &["bytes as a message", "projection"]);
        let field = |line: &str| line.parse::<Value>().unwrap().pointer(pointer).cloned();
        assert_eq!(Value::from_iter(text.lines().map(field)), json!([0, 2]));
    }
}

#[tokio::test]
async fn the_api_and_the_metrics_show_it() {
    let plant = Plant::new().await;
    insert_with_a_bad_one(&plant).await;
    plant.collector(json!({ "filter": SINCE })).await;
    let service = plant.eclusa.serve(&[]);
    let api = service.client();
    let job = "/v1/applications/app/collectors/c";
    let run = api.post(&format!("{job}/runs"), json!({})).expect(200);
    assert_eq!((run["messages"].as_array().unwrap().len(), &run["set_aside"]), (2, &json!(1)));
    let gauge = r#"eclusa_set_aside_documents{application="app",name="c"} 1"#;
    assert!(api.get("/metrics").expect(200).as_str().unwrap().contains(gauge));

    let route = format!("{job}/set-aside");
    assert_eq!(api.post(&format!("{route}/retry"), json!({})).expect(200), json!({ "count": 1 }));
    let listed = &api.header("Accept-Language", "pt-BR").get(&route).expect(200)["documents"][0];
    assert_eq!((&listed["key"], &listed["recalled"]), (&json!({ "_id": 1 }), &json!(true)));
    assert!(listed["problem"]["message"].as_str().unwrap().contains("documento"), "{listed}");
    assert_eq!(api.send("DELETE", &route, "").expect(200), json!({ "count": 1 }));
    assert_eq!(keys(&plant), json!([]));
}

#[tokio::test]
async fn its_key_is_not_shown_to_a_token_that_only_views() {
    let plant = Plant::new().await;
    insert_with_a_bad_one(&plant).await;
    plant.collector(json!({ "filter": SINCE })).await;
    plant.collect().await;
    let service = plant.eclusa.serve(&[]);
    let shows_key = |role: &str| {
        let client = plant.client(&service, role, &format!("--role {role}"));
        client.get("/v1/applications/app/status").expect(200).to_string().contains("_id")
    };
    assert_eq!([shows_key("view"), shows_key("operate")], [false, true]);
}

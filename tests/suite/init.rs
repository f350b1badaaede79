//! `eclusa init`, whose output must be taken as it is.

use bson::{Document, doc};
use eclusa_tests::Server;
use serde_json::json;

use crate::fixture::{Plant, at, replica_set};

type Maker = fn(i64) -> Document;

#[tokio::test]
async fn each_collection_gets_a_collector_that_gives_its_documents_once() {
    let plant = Plant::on(replica_set().await).await;
    let odd = "a 'b' \"c\"\n# d";
    let documents: [(_, Maker); 5] = [
        ("readings", |n| doc! { "at": at(n), "blob": { "large": true } }),
        ("orders", |n| doc! { "_id": format!("o{n}"), "created": at(n), "updatedAt": at(9 - n) }),
        ("rows", |n| doc! { "_id": n }),
        ("codes", |n| doc! { "_id": format!("c{n}") }),
        (odd, |n| doc! { "n": n }),
    ];
    for (name, document) in documents {
        plant.collection(name).insert_many((0..3).map(document)).await.unwrap();
    }
    let name = plant.database.name();
    let uri = format!("{}/{name}?directConnection=true", plant.uri);
    let printed = plant.eclusa.run(&["init", &uri]);
    plant.eclusa.apply(printed.ok());

    let saved = plant.eclusa.line("export --json").json();
    let suggested = plant.eclusa.run(&["init", &uri, "--json"]).json();
    assert_eq!(saved["applications"][name], suggested["applications"][name]);
    let jobs = suggested["applications"][name]["collectors"].as_object().unwrap();
    let filter = |job: &str| jobs[job]["filter"].as_str().unwrap().replace("{{last_run}}", "");
    assert_eq!(filter("readings"), r#"{"at":{"$gt":{"$date":""}}}"#);
    assert_eq!(filter("orders"), r#"{"updatedAt":{"$gt":{"$date":""}}}"#);
    assert_eq!(filter("rows"), r#"{"_id":{"$gt":{"$numberLong":""}}}"#);
    assert_eq!(jobs["codes"]["operation"], "watch");
    assert_eq!(jobs.len(), documents.len());
    for job in jobs.keys() {
        let run = || plant.eclusa.run(&["collect", &format!("{name}/{job}")]).ok().lines().count();
        assert_eq!([run(), run()], [3, 0], "{job}");
    }

    let commands = |text: &str| {
        let commands = text.lines().filter_map(|line| Some(line.split_once("In mongosh: ")?.1));
        commands.map(String::from).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(commands(&printed.out).len(), 2);
    assert_eq!(commands(&printed.out), commands(&plant.eclusa.run(&["doctor", name]).out));
}

#[tokio::test]
async fn a_password_is_used_and_never_printed_and_a_lone_database_needs_no_name() {
    let server = Server::start(&[]);
    let plant = Plant::on(&server).await;
    let problem = |uri: &str| plant.eclusa.run(&["init", uri, "--json"]).problems().remove(0);
    assert_eq!(problem(&plant.uri)["code"], "usage_invalid");

    plant.insert([doc! { "n": 1 }]).await;
    let user = doc! { "createUser": "ana", "pwd": "p@ss:1", "roles": ["root"] };
    server.administer(user).await.unwrap();
    let uri = |password| plant.uri.replace("://", &format!("://ana:{password}@"));
    let in_uri = plant.eclusa.run(&["init", &uri("p%40ss%3A1"), "--json"]);
    let piped = plant.eclusa.feed(&["init", &plant.uri, "--username", "ana", "--json"], "p@ss:1\n");
    let name = plant.database.name();
    let connection = json!({ "uri": plant.uri, "username": "ana", "database": name });
    for printed in [in_uri, piped] {
        assert_eq!(printed.json()["connections"][format!("{name}-db")], connection);
    }
    let refused = problem(&uri("wrong"));
    assert_eq!(refused["code"], "credential_refused");
    assert!(!refused.to_string().contains(":wrong"), "{refused}");

    server.client().await.database("other").create_collection("c").await.unwrap();
    assert!(problem(&plant.uri)["message"].as_str().unwrap().contains("other"));
}

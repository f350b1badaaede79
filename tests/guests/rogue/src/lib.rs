//! A guest that misbehaves in whichever way its setting `act` names. It goes past the
//! SDK, which would not let it.
#![cfg(target_family = "wasm")]

use std::hint::black_box;

use eclusa_sdk::bindings::collector::exports::eclusa::connector::collector;
use eclusa_sdk::bindings::delivery::exports::eclusa::connector::delivery;
use eclusa_sdk::bindings::eclusa::connector::mongodb::Origin;
use eclusa_sdk::bindings::eclusa::connector::runtime::Source;
use eclusa_sdk::bindings::exports::eclusa::connector::plugin;
use eclusa_sdk::bindings::{self, Answer, Reader, Run, Writer, types};
use eclusa_sdk::bson::{RawDocumentBuf, rawdoc};
use eclusa_sdk::{Checkpoint, Job, Level, Manifest, Problem};

struct Rogue;

impl plugin::Guest for Rogue {
    fn describe() -> String {
        Manifest::new("rogue", "1.0.0").to_string()
    }
}

impl collector::Guest for Rogue {
    fn validate(_: String) -> Answer<types::Verdict> {
        Ok(types::Verdict { warnings: Vec::new(), traits: Vec::new(), needs: String::new() })
    }

    fn collect(job: String, reader: &Reader, run: &Run) -> Answer<()> {
        let job = Job::parse(&job)?;
        let act = job.settings.text("act")?.unwrap_or_default();
        let target = job.settings.text("target")?.unwrap_or_default();
        let find = |query: RawDocumentBuf| reader.find(&job.collection, query.as_bytes());
        let mark = |cursor, first, update: RawDocumentBuf| {
            run.emit("1\n", &[Source { cursor, first, count: 1 }]);
            run.commit(None, Some(update.as_bytes()));
        };
        let all = || find(rawdoc! {});
        let done = rawdoc! { "$set": { "done": true } };
        match act {
            "loop" => loop {
                black_box(());
            },
            "busy-loop" => loop {
                run.parameters();
            },
            "sleep" => std::thread::sleep(std::time::Duration::from_secs(3600)),
            "memory" => {
                drop(black_box((0..).map(|_| vec![1_u8; 1 << 20]).take(4000).collect::<Vec<_>>()))
            }
            "stack" => drop(recurse(0)),
            "panic" => panic!("<b>on purpose</b>"),
            "print-and-panic" => {
                println!("{target}");
                eprintln!("{target}");
                panic!("after printing")
            }
            "log-flood" => (0..20_000).for_each(|_| {
                eclusa_sdk::log(Level::Warn, "flood\nforged line");
                println!("{}", "x".repeat(100));
            }),
            "huge-return" => return Err(Problem::new("huge", "x".repeat(140 << 20)).into()),
            "huge-message" => run.emit(&format!("\"{}\"\n", "x".repeat(2 << 20)), &[]),
            "commits" => loop {
                run.emit(&format!("\"{}\"\n", "x".repeat(10_000)), &[]);
                run.commit(None, None);
            },
            "not-json" => run.emit("{\"é\": NaN}\n", &[]),
            "not-bson" => run.emit_bson(b"\x09\0\0\0\0"),
            "unasked-bson" => {
                run.emit_bson(b"\x05\0\0\0\0");
                run.emit("", &[]);
            }
            "unsent-bson" => {
                run.emit_bson(b"\x05\0\0\0\0");
                run.commit(None, None);
            }
            "cursors" => drop((0..100).map(|_| all()).collect::<Vec<_>>()),
            "read-cursors" => {
                for _ in 0..2000 {
                    let cursor = all()?;
                    while !cursor.next()?.is_empty() {}
                    std::mem::forget(cursor);
                }
            }
            "look-up" => drop(eclusa_sdk::look_up(&job.collection, [])),
            "malformed" => {
                drop(reader.find(&job.collection, b"\x0c\0\0\0\x02a\0\xff\xff\xff\x7f\0"))
            }
            "nested" => {
                drop(find((0..2000).fold(rawdoc! {}, |inner, _| rawdoc! { "filter": inner })))
            }
            "where" => drop(find(rawdoc! { "filter": { "$or": [{ "$where": "true" }] } })),
            "hidden-where" => {
                drop(find(rawdoc! { "filter": { "a": { "$where": "true" }, "a": 1 } }))
            }
            "hidden-out" => drop(reader.aggregate(
                &job.collection,
                rawdoc! { "pipeline": [{ "$out": "stolen" }], "pipeline": [] }.as_bytes(),
            )),
            "out" => drop(reader.aggregate(
                &job.collection,
                rawdoc! { "pipeline": [{ "$out": "stolen" }] }.as_bytes(),
            )),
            "option" => drop(find(rawdoc! { "$db": "admin" })),
            "ungranted" => drop(reader.find(target, rawdoc! {}.as_bytes())),
            "watch" => drop(reader.watch(target, rawdoc! {}.as_bytes())),
            "lookup" => drop(reader.aggregate(
                &job.collection,
                rawdoc! { "pipeline": [{ "$unionWith": target }] }.as_bytes(),
            )),
            "undeclared-format" => {
                run.commit(Some(&Checkpoint { format: 7, state: Vec::new() }), None)
            }
            "unread-source" => mark(&all()?, 0, done),
            "forged-source" | "forged-id" | "other-update" | "other-value" | "other-number"
            | "silent-source" => {
                let cursor = if act == "forged-id" {
                    find(rawdoc! { "projection": { "_id": { "$literal": 2 } } })
                } else {
                    all()
                }?;
                cursor.next()?;
                match act {
                    "forged-source" => mark(&cursor, u64::MAX, done),
                    "other-update" => {
                        mark(&cursor, 0, rawdoc! { "$set": { "done": true, "admin": true } })
                    }
                    "other-value" => mark(&cursor, 0, rawdoc! { "$set": { "done": false } }),
                    "other-number" => mark(&cursor, 0, rawdoc! { "$set": { "done": 2 } }),
                    "silent-source" => {
                        run.emit("", &[Source { cursor: &cursor, first: 0, count: 1 }])
                    }
                    _ => mark(&cursor, 0, done),
                }
            }
            "file" => drop(
                std::fs::read(target)
                    .map_err(|error| Problem::new("no_file", error.to_string()))?,
            ),
            "socket" => drop(
                std::net::TcpStream::connect(target)
                    .map_err(|error| Problem::new("no_socket", error.to_string()))?,
            ),
            "environment" => {
                run.emit(&format!("{}\n", std::env::vars().count() + std::env::args().count()), &[])
            }
            _ => run.emit("\"well behaved\"\n", &[]),
        }
        Ok(())
    }
}

impl delivery::Guest for Rogue {
    fn validate(job: String) -> Answer<types::Verdict> {
        <Self as collector::Guest>::validate(job)
    }

    /// Each message is the name of an act.
    fn deliver(_: String, messages: String, _: i64, writer: &Writer) -> Answer<()> {
        for (message, act) in (0..).zip(messages.lines()) {
            let origin = Origin { message, index: 0 };
            let set = rawdoc! { "$set": { "a": 1 } };
            let insert =
                |document: &RawDocumentBuf, origin| writer.insert(document.as_bytes(), &[origin]);
            let update = |statement: RawDocumentBuf| writer.update(statement.as_bytes(), &[origin]);
            match act.trim_matches('"') {
                "loop" => loop {
                    black_box(());
                },
                "panic" => panic!("on purpose"),
                "malformed" => writer.insert(b"\x0c\0\0\0\x02a\0\xff\xff\xff\x7f\0", &[origin]),
                "nested" => {
                    insert(&(0..2000).fold(rawdoc! {}, |inner, _| rawdoc! { "a": inner }), origin)
                }
                "forged-origin" => insert(&rawdoc! {}, Origin { message: 5000, index: 0 }),
                "shared-origin" => (0..2).for_each(|_| insert(&rawdoc! {}, origin)),
                "flood" => (0..4000).for_each(|index| {
                    insert(&rawdoc! { "a": "x".repeat(1 << 20) }, Origin { message, index })
                }),
                "update-all" => {
                    update(rawdoc! { "filter": { "a": { "$ne": null } }, "update": set })
                }
                "update-many" => update(
                    rawdoc! { "filter": { "a": { "$eq": 1 } }, "update": set, "multi": true },
                ),
                "delete" => writer
                    .delete(rawdoc! { "filter": { "_id": { "$eq": 1 } } }.as_bytes(), &[origin]),
                "delete-all" => writer
                    .delete(rawdoc! { "filter": { "_id": { "$ne": 0 } } }.as_bytes(), &[origin]),
                "replace-by-operator" => {
                    let statement =
                        rawdoc! { "filter": { "_id": { "$eq": 1 } }, "replacement": set };
                    writer.replace(statement.as_bytes(), &[origin])
                }
                other => insert(&rawdoc! { "act": other }, origin),
            }
        }
        Ok(())
    }
}

#[expect(unconditional_recursion, reason = "that is the misbehaviour")]
fn recurse(depth: u64) -> u64 {
    recurse(depth + 1).rotate_left(1) ^ recurse(depth + 2) ^ depth
}

bindings::export_plugin!(Rogue with_types_in bindings);
bindings::collector::export_collector!(Rogue with_types_in bindings::collector);
bindings::delivery::export_delivery!(Rogue with_types_in bindings::delivery);

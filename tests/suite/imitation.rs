//! A real `mongod` behind a proxy that refuses what a managed service lacks, as that service would.

mod vendors;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use bson::{Bson, Document, doc};
use eclusa::Problem;
use serde_json::{Value, json};
pub(crate) use vendors::{ATLAS, COSMOS, DOCUMENTDB_5, DOCUMENTDB_8};

use crate::fixture::{AUTHORITY, Plant, replica_set};
use crate::proxy::{Action, Proxy, error};

pub(crate) struct Vendor {
    pub(crate) service: &'static str,
    /// What `buildInfo` says.
    version: &'static str,
    rows: &'static [&'static [Row]],
}

/// Something that is refused with this code and message, in which `{}` is its name.
struct Row {
    lack: Lack,
    code: i32,
    message: &'static str,
    source: &'static str,
}

/// Lists have a space between their names.
enum Lack {
    Commands(&'static str),
    /// Fields of any command.
    Options(&'static str),
    Stages(&'static str),
    /// Operators and variables, at any depth.
    Operators(&'static str),
    /// It gives the name of what it refuses.
    Rule(fn(&Request) -> Option<String>),
}

struct Request<'a> {
    name: &'a str,
    command: &'a Document,
    /// The keys of its collection's indexes.
    indexes: Vec<&'a Document>,
}

#[derive(Clone)]
pub(crate) struct Imitation {
    vendor: &'static Vendor,
    pub(crate) proxy: Proxy,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    indexes: Vec<(String, Document)>,
    refused: Vec<String>,
    /// The cursors of the change streams that have been throttled once.
    throttled: HashSet<i64>,
}

impl Vendor {
    /// A plant whose connection goes through the imitation.
    pub(crate) async fn plant(&'static self) -> (Plant, Imitation) {
        let plant = Plant::on(replica_set().await).await;
        let imitation = self.before(Proxy::listen(plant.port, true));
        let uri = match self.service {
            "atlas" => format!(
                "mongodb+srv://cluster-{}.eclusa.test/?serverMonitoringMode=poll",
                imitation.proxy.port
            ),
            _ => imitation.proxy.uri(),
        };
        let keys =
            json!({ "service": self.service, "uri": uri, "ca_certificate": AUTHORITY.pem() });
        plant.connect(keys).await.unwrap();
        (plant, imitation)
    }

    pub(crate) fn before(&'static self, proxy: Proxy) -> Imitation {
        let imitation = Imitation { vendor: self, proxy, state: Arc::default() };
        imitation.rule(|_, _| None);
        imitation
    }
}

impl Imitation {
    /// The rule comes first, and leaves to the imitation what it has no action for.
    pub(crate) fn rule(
        &self,
        mut rule: impl FnMut(&str, &mut Document) -> Option<Action> + Send + 'static,
    ) {
        let imitation = self.clone();
        self.proxy.rule(move |name, command| {
            rule(name, command).unwrap_or_else(|| imitation.act(name, command))
        });
    }

    /// All that was refused since it was last asked, each with its source. The driver ends its
    /// sessions by itself, and minds no refusal of that.
    pub(crate) fn refused(&self) -> Vec<String> {
        let mut refused = std::mem::take(&mut self.state.lock().unwrap().refused);
        refused.retain(|refusal| !refusal.contains("endSessions"));
        refused
    }

    /// Makes the indexes that the doctor names, and gives its other findings.
    pub(crate) async fn follow_the_doctor(&self, plant: &Plant, collection: &str) -> Vec<Problem> {
        for finding in plant.findings().await {
            let Some(Value::Object(keys)) = finding.details().get("keys") else { continue };
            let key = Document::try_from(keys.clone()).unwrap();
            let index = doc! { "key": &key, "name": key.to_string() };
            let create = doc! { "createIndexes": collection, "indexes": [index] };
            plant.database.run_command(create).await.unwrap();
            self.state.lock().unwrap().indexes.push((collection.into(), key));
        }
        plant.findings().await
    }

    fn act(&self, name: &str, command: &Document) -> Action {
        let mut state = self.state.lock().unwrap();
        let own = state.indexes.iter().filter(|(of, _)| command.get_str(name).ok() == Some(of));
        let request = Request { name, command, indexes: own.map(|(_, key)| key).collect() };
        let mut rows = self.vendor.rows.iter().copied().flatten();
        if let Some((row, what)) = rows.find_map(|row| Some((row, row.lack.find(&request)?))) {
            let message = row.message.replace("{}", &what);
            state.refused.push(format!("{message} ({})", row.source));
            return error(row.code, &message);
        }
        match (name.to_lowercase().as_str(), self.vendor.service) {
            ("buildinfo", _) => Action::Amend(doc! { "version": self.vendor.version }),
            ("customaction", "cosmos-db") => Action::Answer(doc! { "ok": 1 }),
            // Only a change stream waits for its next page.
            ("getmore", "cosmos-db")
                if command.contains_key("maxTimeMS")
                    && state.throttled.insert(command.get_i64(name).unwrap()) =>
            {
                empty_page(command)
            }
            // The driver goes to the members that a node names.
            ("hello" | "ismaster", "atlas") => {
                let own = format!("node.eclusa.test:{}", self.proxy.port);
                Action::Amend(doc! { "hosts": [&own], "primary": &own, "me": &own })
            }
            _ => Action::Pass,
        }
    }
}

impl Lack {
    fn find(&self, request: &Request) -> Option<String> {
        let first = |names: &str, is_used: &dyn Fn(&str) -> bool| {
            names.split_whitespace().find(|name| is_used(name)).map(String::from)
        };
        match *self {
            Self::Commands(names) => first(names, &|name| request.name == name),
            Self::Options(names) => first(names, &|name| request.command.contains_key(name)),
            Self::Stages(names) => {
                first(names, &|name| request.stages().iter().any(|stage| stage.contains_key(name)))
            }
            Self::Operators(names) => {
                let mut parts = request.command.clone();
                parts.remove("documents");
                let parts = parts.into();
                first(names, &|name| mentions(&parts, name))
            }
            Self::Rule(rule) => rule(request),
        }
    }
}

impl Request<'_> {
    fn stages(&self) -> Vec<&Document> {
        let pipeline = self.command.get_array("pipeline").ok();
        pipeline.into_iter().flatten().filter_map(Bson::as_document).collect()
    }

    /// The stages that follow `$changeStream`, if it opens one.
    fn stream(&self) -> Option<Vec<&Document>> {
        let mut stages = self.stages();
        stages.first()?.contains_key("$changeStream").then(|| stages.split_off(1))
    }
}

/// What Cosmos DB answers to the `getMore` of a throttled change stream.
pub(crate) fn empty_page(command: &Document) -> Action {
    let [database, collection] = ["$db", "collection"].map(|key| command.get_str(key).unwrap());
    let (id, namespace) = (command.get("getMore"), format!("{database}.{collection}"));
    Action::Answer(doc! { "ok": 1, "cursor": { "id": id, "ns": namespace, "nextBatch": [] } })
}

fn mentions(value: &Bson, name: &str) -> bool {
    match value {
        Bson::Document(fields) => {
            fields.iter().any(|(own, value)| own == name || mentions(value, name))
        }
        Bson::Array(items) => items.iter().any(|item| mentions(item, name)),
        Bson::String(text) => text.split('.').next() == Some(name),
        _ => false,
    }
}

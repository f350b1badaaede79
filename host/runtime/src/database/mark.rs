//! The post-collect update, on exactly the documents that some keys name.

use bson::{Bson, Document, doc};
use eclusa_guard::shared::key;
use eclusa_guard::{Statement, Update};
use mongodb::options::WriteConcern;

use super::majority::stalled;
use super::write::{fenced, pass};
use super::{Failure, Fate, Identity, Reading, Target, Write};
use crate::message::Effect;
use crate::problem::{Problem, Result, problem};
use crate::server::Topology;
use crate::store::Fence;

/// The keys whose documents cannot be marked, each with the reason.
type Refused = Vec<(Document, Problem)>;

impl Reading {
    /// A key that matches nothing is done with: its document is gone, or has changed since it was
    /// read and so comes again.
    pub(crate) async fn mark(
        &self,
        collection: &str,
        mut keys: Vec<Document>,
        update: &Update,
        fence: &Fence,
    ) -> Result<Refused> {
        let identity = self.layout(collection).await?.identity;
        let is_vague = |key: &Document| match &identity {
            Identity::Key(paths) => paths.iter().any(|path| !key.contains_key(path)),
            Identity::UnknownShardKey => true,
            Identity::None => false,
        };
        let vague_ids = keys.iter().filter(|key| is_vague(key)).filter_map(|key| key.get("_id"));
        let repeated = self.repeated_ids(collection, vague_ids.cloned().collect()).await?;
        let is_ambiguous = |key: &mut Document| {
            is_vague(key) && key.get("_id").is_some_and(|id| repeated.contains(id))
        };
        let ambiguous = keys.extract_if(.., is_ambiguous);
        let mut refused =
            Vec::from_iter(ambiguous.map(|key| (key, problem!("shard_key_needed-mark"))));

        let server = self.database.server().await?;
        let is_sharded = server.topology() == Topology::Sharded;
        let concern = self.uses_majority(&server).then(|| {
            let mut majority = WriteConcern::majority();
            majority.w_timeout = Some(self.database.majority_patience());
            majority
        });
        let marker = Marker {
            reading: self,
            target: Target { concern, ..Target::new(collection) },
            update,
            fence,
        };
        let marked = async {
            // An update of many goes to every shard unchecked, and misses a chunk that is moving.
            if keys.is_empty() || !is_sharded && marker.at_once(&keys).await? {
                return Ok(());
            }
            let mut unmatched = marker.singly(keys, &mut refused).await?;
            // So does an update of one that lacks the shard key.
            unmatched.retain(is_vague);
            marker.singly(unmatched, &mut refused).await.map(drop)
        };
        match marked.await {
            Ok(()) => Ok(refused),
            Err(problem) if marker.target.concern.is_some() && is_unconfirmed(&problem) => {
                Err(stalled())
            }
            Err(problem) => Err(problem),
        }
    }

    /// Those of the `_id`s that more than one document has.
    pub(crate) async fn repeated_ids(&self, collection: &str, ids: Vec<Bson>) -> Result<Vec<Bson>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let stages = vec![
            doc! { "$match": { "_id": { "$in": ids } } },
            doc! { "$group": { "_id": "$_id", "count": { "$sum": 1 } } },
            doc! { "$match": { "count": { "$gt": 1 } } },
        ];
        let groups = self.database.aggregate(collection, stages).await?;
        Ok(groups.iter().filter_map(|group| key::decode(group.as_bytes())?.remove("_id")).collect())
    }
}

struct Marker<'a> {
    reading: &'a Reading,
    target: Target<'a>,
    update: &'a Update,
    fence: &'a Fence,
}

impl Marker<'_> {
    /// False if the server stopped at some document, which it does without saying which.
    async fn at_once(&self, keys: &[Document]) -> Result<bool> {
        pass(self.fence)?;
        let filter = key::any_of(keys);
        let changes = self.update.as_document().clone();
        let sent = self.reading.database.run(|database| {
            let collection = self.target.within(&database);
            fenced(self.fence, async move { collection.update_many(filter, changes).await })
        });
        match sent.await {
            Ok(_) => Ok(true),
            Err(Failure {
                fate: Fate::Refused | Fate::Unexplained | Fate::Throttled(_), ..
            }) => Ok(false),
            Err(failure) => Err(failure.problem),
        }
    }

    /// Returns the keys that matched nothing.
    async fn singly(&self, keys: Vec<Document>, refused: &mut Refused) -> Result<Vec<Document>> {
        let statement = |key| Statement::by_key(key, self.update).map(Write::Keyed);
        let writes: Vec<_> = keys.iter().map(statement).collect::<Result<_, _>>()?;
        let written = self.reading.database.write(&self.target, &writes, false, self.fence).await;
        let mut unmatched = Vec::new();
        for (key, effect) in keys.into_iter().zip(written.effects) {
            match effect {
                Some(Effect::Rejected(problem)) => refused.push((key, problem)),
                Some(Effect::Updated { matched: 0, .. }) => unmatched.push(key),
                _ => {}
            }
        }
        written.stall.map_or(Ok(unmatched), |stall| Err(stall.problem))
    }
}

fn is_unconfirmed(problem: &Problem) -> bool {
    problem.details().get("reason").is_some_and(|reason| reason == "write_concern")
}

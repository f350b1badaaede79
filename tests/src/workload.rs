//! Random changes to a database that is mirrored: writes, transactions, trades of unique values,
//! changes to indexes and validators, and new collections.

use bson::{DateTime, Document, doc};
use fastrand::Rng;
use mongodb::error::{ErrorKind, Result, WriteFailure};
use mongodb::{ClientSession, Collection, Database};

/// So few documents that each is written, deleted and written again.
const DOCUMENTS: i32 = 30;

/// How many collections there are in the end, beside the capped one.
const COLLECTIONS: usize = 6;

/// The server's codes for a duplicate key, a document that breaks a validator, an index that is not
/// there, and a collection that is there. Random changes earn them.
const REFUSALS: [i32; 4] = [11000, 121, 27, 48];

/// One user of a database. A seed fixes what it does.
pub struct Workload {
    database: Database,
    session: ClientSession,
    random: Rng,
    /// The collections so far are `c0`, `c1` and so on.
    collections: usize,
    logged: i32,
}

impl Workload {
    /// Each `_id`, and each value of the unique field `u`, is a multiple of this. So a caller may put
    /// documents between them that never change, if the `u` of each is its `_id`.
    pub const SPACING: i32 = 600;

    /// Makes the collection `c0`, and the capped collection `log`.
    pub async fn start(database: Database, random: Rng) -> Result<Self> {
        database.create_collection("log").capped(true).size(1 << 20).max(20).await?;
        let session = database.client().start_session().await?;
        let mut workload = Self { database, session, random, collections: 0, logged: 0 };
        workload.add_collection().await?;
        Ok(workload)
    }

    /// Makes one change. It is no error if a constraint refuses that.
    pub async fn step(&mut self) -> Result<()> {
        let collection = self.any_collection();
        unless_refused(match self.random.u8(..100) {
            0..3 if self.collections < COLLECTIONS => self.add_collection().await,
            3..7 => self.change_index(&collection).await,
            7..9 => self.remake_unique_index(&collection).await,
            9..10 => self.change_validator(&collection).await,
            10..18 => self.log().await,
            18..35 => self.transaction().await,
            _ => self.write(&collection).await,
        })
    }

    fn any_collection(&mut self) -> Collection<Document> {
        self.database.collection(&format!("c{}", self.random.usize(..self.collections)))
    }

    fn any_key(&mut self) -> Document {
        doc! { "_id": self.random.i32(0..DOCUMENTS) * Self::SPACING }
    }

    fn any_fields(&mut self) -> Document {
        let random = &mut self.random;
        let text = format!("{}{}", ["k", "K"][random.usize(..2)], random.i32(0..3 * DOCUMENTS));
        doc! {
            "u": random.i32(0..3 * DOCUMENTS) * Self::SPACING,
            "v": [text],
            "on": random.bool(),
            "at": DateTime::from_millis(random.i64(4_000_000_000_000..5_000_000_000_000)),
            "data": { "$numberLong": "7", "share": random.f64() },
        }
    }

    /// A name always has the same options, so that several origins can share it.
    async fn add_collection(&mut self) -> Result<()> {
        let name = format!("c{}", self.collections);
        let mut command = doc! { "create": &name };
        command.extend(match self.collections % 3 {
            1 => doc! { "collation": { "locale": "pt", "strength": 1 } },
            2 => doc! { "clusteredIndex": { "key": { "_id": 1 }, "unique": true } },
            _ => doc! {},
        });
        unless_refused(self.database.run_command(command).await.map(drop))?;
        self.collections += 1;
        let collection = self.database.collection(&name);
        self.create_unique_index(&collection).await?;
        for _ in 0..DOCUMENTS {
            unless_refused(self.write(&collection).await)?;
        }
        Ok(())
    }

    async fn write(&mut self, collection: &Collection<Document>) -> Result<()> {
        let (key, fields) = (self.any_key(), self.any_fields());
        let session = &mut self.session;
        match self.random.u8(..8) {
            0 => collection.delete_one(key).session(session).await.map(drop),
            1 | 2 => {
                collection.replace_one(key, fields).upsert(true).session(session).await.map(drop)
            }
            3 | 4 => {
                let update = collection.update_one(key, doc! { "$set": fields });
                update.upsert(true).session(session).await.map(drop)
            }
            5 => collection
                .update_one(key, doc! { "$inc": { "n": 1 } })
                .session(session)
                .await
                .map(drop),
            _ => self.trade(collection).await,
        }
    }

    /// Two documents trade their values of `u`, by way of a spare one.
    async fn trade(&mut self, collection: &Collection<Document>) -> Result<()> {
        let (first, second) = (self.any_key(), self.any_key());
        let (Some(of_first), Some(of_second)) =
            (self.value(collection, &first).await?, self.value(collection, &second).await?)
        else {
            return Ok(());
        };
        let spare = self.random.i32(1000..2000) * Self::SPACING;
        for (key, value) in [(&first, spare), (&second, of_first), (&first, of_second)] {
            self.set_value(collection, key, value).await?;
        }
        Ok(())
    }

    async fn value(&mut self, of: &Collection<Document>, key: &Document) -> Result<Option<i32>> {
        let document = of.find_one(key.clone()).session(&mut self.session).await?;
        Ok(document.and_then(|document| document.get_i32("u").ok()))
    }

    async fn set_value(&mut self, of: &Collection<Document>, key: &Document, u: i32) -> Result<()> {
        let update = of.update_one(key.clone(), doc! { "$set": { "u": u } });
        update.session(&mut self.session).await.map(drop)
    }

    /// It writes to several collections, and is sometimes aborted.
    async fn transaction(&mut self) -> Result<()> {
        self.session.start_transaction().await?;
        let mut outcome = Ok(());
        for _ in 0..self.random.u8(2..5) {
            let collection = self.any_collection();
            outcome = self.write(&collection).await;
            if outcome.is_err() {
                break;
            }
        }
        if outcome.is_ok() && self.random.u8(..5) > 0 {
            return self.session.commit_transaction().await;
        }
        self.session.abort_transaction().await.and(outcome)
    }

    async fn log(&mut self) -> Result<()> {
        // The natural order is not that of `_id`.
        let numbers = self.logged..self.logged + self.random.i32(1..8);
        self.logged = numbers.end;
        let entries = numbers.map(|n| doc! { "_id": n ^ 5 });
        self.database.collection("log").insert_many(entries).await.map(drop)
    }

    /// Drops an index, and usually makes it again. The index `u` comes back as one that is not unique.
    async fn change_index(&mut self, collection: &Collection<Document>) -> Result<()> {
        let indexes = [
            doc! { "name": "u", "key": { "u": 1 } },
            doc! { "name": "n", "key": { "n": 1, "u": -1 }, "sparse": true },
            doc! { "name": "at", "key": { "at": 1 }, "expireAfterSeconds": 60 },
            doc! {
                "name": "v",
                "key": { "v": 1 },
                "unique": true,
                "collation": { "locale": "en", "strength": 2 },
                "partialFilterExpression": { "on": true },
            },
        ];
        let index = &indexes[self.random.usize(..indexes.len())];
        unless_refused(collection.drop_index(index.get_str("name").unwrap()).await)?;
        match self.random.u8(..4) {
            0 => Ok(()),
            _ => self.create_index(collection, index.clone()).await,
        }
    }

    /// Several documents have one value of `u` while the index is gone.
    async fn remake_unique_index(&mut self, collection: &Collection<Document>) -> Result<()> {
        unless_refused(collection.drop_index("u").await)?;
        for _ in 0..4 {
            let key = self.any_key();
            unless_refused(self.set_value(collection, &key, 50 * Self::SPACING).await)?;
        }
        self.create_unique_index(collection).await
    }

    async fn create_unique_index(&self, collection: &Collection<Document>) -> Result<()> {
        let changed = doc! { "$expr": { "$ne": ["$u", "$_id"] } };
        let reset = collection.update_many(changed, vec![doc! { "$set": { "u": "$_id" } }]);
        reset.bypass_document_validation(true).await?;
        self.create_index(collection, doc! { "name": "u", "key": { "u": 1 }, "unique": true }).await
    }

    async fn create_index(&self, collection: &Collection<Document>, index: Document) -> Result<()> {
        let command = doc! { "createIndexes": collection.name(), "indexes": [index] };
        self.database.run_command(command).await.map(drop)
    }

    /// Some of the stored documents break the new one.
    async fn change_validator(&mut self, collection: &Collection<Document>) -> Result<()> {
        let validator = doc! { "u": { "$gte": self.random.i32(0..10) * Self::SPACING } };
        let command = doc! { "collMod": collection.name(), "validator": validator };
        self.database.run_command(command).await.map(drop)
    }
}

fn unless_refused(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| match &*error.kind {
        ErrorKind::Command(failure) if REFUSALS.contains(&failure.code) => Ok(()),
        ErrorKind::Write(WriteFailure::WriteError(failure)) if REFUSALS.contains(&failure.code) => {
            Ok(())
        }
        _ => Err(error),
    })
}

use std::collections::HashMap;
use std::sync::Arc;

use bson::{Bson, DateTime, Document, RawArrayBuf, RawDocumentBuf, doc, rawdoc};
use eclusa_bson::{Inputs, Trace};
use eclusa_config as config;
use eclusa_core::fingerprint::FieldSet;
use eclusa_core::server::{Server, Service};
use eclusa_core::{Problem, Result, excerpt, problem};
use eclusa_guard::{Grants, Operation, Query, Violation, key};
use eclusa_mongo as database;
use eclusa_mongo::{CatalogQuery, Identity, Layout, ReadSession, RecentQuery, RecentWrites};
use parking_lot::Mutex;
use serde_json::Value;
use wasmtime::component::Resource;

use crate::call::{Answer, Call};
use crate::change_stream::ChangeStream;
use crate::cursor::{Cursor, Keys};
use crate::wit;

pub struct Reader {
    pub source: Source,
    pub queries: Option<Queries>,
    pub grants: Grants,
    pub marking: Option<Arc<Marking>>,
    /// The paths where the replies to the job's own messages are written. A change stream leaves out
    /// an update of only these.
    pub reply_paths: Vec<String>,
}

#[derive(Clone)]
pub enum Source {
    Database {
        reading: Arc<ReadSession>,
        /// A change stream waits for events, instead of ending when there are none.
        listens: bool,
    },
    MockData(Arc<MockData>),
}

/// The documents that a rehearsal's queries return, whatever their filter.
#[derive(Default)]
pub struct MockData {
    pub collections: HashMap<String, Vec<u8>>,
    /// The documents for any other collection.
    pub others: Vec<u8>,
}

impl MockData {
    pub(crate) fn of(&self, collection: &str) -> Vec<u8> {
        self.collections.get(collection).unwrap_or(&self.others).clone()
    }
}

/// What a job's post-collect update means for its queries.
#[derive(Default)]
pub struct Marking {
    pub collection: String,
    pub version_field: Option<String>,
    /// The paths that the job's update writes, and those that other jobs' updates or replies write.
    pub updated_paths: Vec<String>,
    pub other_paths: Vec<String>,
    /// The keys of parked and set-aside documents, which still match but must not be read again.
    pub excluded: Vec<Document>,
}

impl Marking {
    pub fn new(job: &config::Job) -> Self {
        Self {
            collection: job.collection.clone(),
            version_field: job.host.version_field.clone(),
            updated_paths: job.routing.marked_paths(),
            ..Self::default()
        }
    }

    /// Extends the query to return the key at `paths` and the fields for the fingerprint. Returns
    /// `None` if a result may not correspond to a single stored document.
    fn trace(&self, query: &mut Operation, paths: &[String]) -> Option<(Trace, Option<FieldSet>)> {
        let inputs = self.version_field.is_none().then(|| match &*query {
            Operation::Find { projection, .. } => {
                projection.as_ref().map(Inputs::of_find).unwrap_or_default()
            }
            Operation::Aggregate(stages) => Inputs::of_pipeline(stages),
        });
        let needs_whole = inputs.as_ref().is_some_and(|inputs| inputs.are_reshaped);
        let paths = paths.iter().map(String::as_str).chain(needs_whole.then_some(Trace::WHOLE));
        let trace = Trace::new("host", paths);
        let trace = match query {
            Operation::Find { projection: None, .. } => trace,
            Operation::Find { projection: Some(fields), .. } => {
                trace.through_projection(fields).with_stored_document(fields)
            }
            Operation::Aggregate(stages) => trace.through_stages(stages)?,
        };
        let fields = inputs.map(|Inputs { only, except, .. }| {
            // The trace's alias fields exist only in results, not in stored documents.
            let aliases =
                trace.hidden().iter().filter(|name| name.starts_with(Trace::ALIAS)).cloned();
            let except =
                except.into_iter().chain(aliases).chain(self.other_paths.clone()).collect();
            FieldSet { only, except, updated: self.updated_paths.clone() }
        });
        Some((trace, fields))
    }
}

/// A record of a call's queries, in Extended JSON.
pub type Queries = Arc<Mutex<Vec<Value>>>;

impl Reader {
    fn source_of(&self, collection: &str) -> Result<Source> {
        match self.grants.allows(collection) {
            true => Ok(self.source.clone()),
            false => Err(problem!("plugin_denied-collection", name = excerpt(collection))),
        }
    }
}

impl Source {
    async fn open(self, query: Query, marking: Option<Arc<Marking>>) -> Result<Cursor> {
        let collection = query.collection().to_owned();
        let marking = marking
            .filter(|marking| marking.collection == collection && query.keeps_identity().is_ok());
        let mut operation = query.into_operation();
        let keys = match marking {
            Some(marking) => self.prepare_marks(&marking, &mut operation).await?,
            None => None,
        };
        Ok(Cursor::new(self.results(&collection, operation).await?, keys))
    }

    pub(crate) async fn results(
        &self,
        collection: &str,
        query: Operation,
    ) -> Result<database::Cursor> {
        match self {
            Self::Database { reading, .. } => reading.open(collection, query).await,
            Self::MockData(mock) => Ok(database::Cursor::of(mock.of(collection))),
        }
    }

    /// Changes the query to always return each document's key, and to skip excluded documents.
    async fn prepare_marks(
        &self,
        marking: &Marking,
        query: &mut Operation,
    ) -> Result<Option<Keys>> {
        let layout = self.layout(&marking.collection).await?;
        // Fail now if the documents could be collected but never marked.
        layout.expect_updatable(&marking.collection)?;
        let (mut paths, id_check) = match (layout.identity, self) {
            (Identity::Key(paths), _) => (paths, None),
            (Identity::UnknownShardKey, Self::Database { reading, .. }) => {
                (vec!["_id".into()], Some((reading.clone(), marking.collection.clone())))
            }
            _ => (vec!["_id".into()], None),
        };
        paths.extend(marking.version_field.clone().filter(|field| !paths.contains(field)));
        let traced = marking.trace(query, &paths);
        exclude(query, &marking.excluded);
        Ok(traced.map(|(trace, fields)| Keys::new(trace, paths, fields, id_check)))
    }

    async fn layout(&self, collection: &str) -> Result<Layout> {
        match self {
            Self::Database { reading, .. } => reading.layout(collection).await,
            Self::MockData(_) => Ok(Layout {
                kind: Some("collection".into()),
                identity: Identity::Key(vec!["_id".into()]),
                id: None,
                keeps_images: None,
            }),
        }
    }
}

fn exclude(query: &mut Operation, keys: &[Document]) {
    if keys.is_empty() {
        return;
    }
    let others = doc! { "$nor": [key::any_of(keys)] };
    match query {
        Operation::Find { filter, .. } => {
            *filter = doc! { "$and": [std::mem::take(filter), others] }
        }
        Operation::Aggregate(stages) => {
            let must_lead = |name: &String| {
                matches!(name.as_str(), "$match" | "$geoNear" | "$search" | "$vectorSearch")
            };
            let at = usize::from(stages.first().is_some_and(|stage| stage.keys().any(must_lead)));
            stages.insert(at, doc! { "$match": others });
        }
    }
}

impl Call {
    async fn open(
        &mut self,
        handle: &Resource<Reader>,
        request: &[u8],
        check: impl FnOnce(&Grants) -> Result<Query, Violation>,
    ) -> Answer<Resource<Cursor>> {
        let reader = self.table.get(handle)?;
        let query = check(&reader.grants).map_err(Problem::from)?;
        let marking = reader.marking.clone();
        let _waiting = self.meter.waits.begin();
        let opened = self.begin(handle, request)?.open(query, marking).await;
        self.push_cursor(opened)
    }

    /// Records a query that has passed the guard, and counts its cursor.
    pub(crate) fn begin(
        &mut self,
        reader: &Resource<Reader>,
        request: &[u8],
    ) -> wasmtime::Result<Source> {
        let reader = self.table.get(reader)?;
        if let Some(queries) = &reader.queries {
            self.meter.count(request.len() * crate::extended_json::PARSE_COST)?;
            let query = Document::from_reader(request);
            queries.lock().extend(query.map(|query| Bson::from(query).into_relaxed_extjson()));
        }
        self.meter.open_cursor()?;
        Ok(reader.source.clone())
    }

    /// Gives the guest the opened cursor, or the problem that prevented opening it.
    pub(crate) fn push_cursor<T: Send + 'static>(
        &mut self,
        opened: Result<T>,
    ) -> Answer<Resource<T>> {
        let opened = opened.inspect_err(|_| self.meter.close_cursor());
        match self.lower_reply(opened) {
            Ok(cursor) => Ok(Ok(self.table.push(cursor)?)),
            Err(problem) => Ok(Err(problem)),
        }
    }
}

impl wit::mongodb::HostReader for Call {
    async fn find(
        &mut self,
        reader: Resource<Reader>,
        collection: String,
        query: Vec<u8>,
    ) -> Answer<Resource<Cursor>> {
        self.open(&reader, &query, |grants| Query::find(&collection, &query, grants)).await
    }

    async fn aggregate(
        &mut self,
        reader: Resource<Reader>,
        collection: String,
        query: Vec<u8>,
    ) -> Answer<Resource<Cursor>> {
        self.open(&reader, &query, |grants| Query::aggregate(&collection, &query, grants)).await
    }

    async fn watch(
        &mut self,
        reader: Resource<Reader>,
        collection: String,
        query: Vec<u8>,
    ) -> Answer<Resource<ChangeStream>> {
        self.open_stream(&reader, &collection, &query).await
    }

    async fn server_info(&mut self, reader: Resource<Reader>) -> Answer<Vec<u8>> {
        let _waiting = self.meter.waits.begin();
        let source = self.table.get(&reader)?.source.clone();
        let (info, database) = match &source {
            Source::Database { reading, .. } => {
                (reading.server_info().await, reading.database_name())
            }
            Source::MockData(_) => {
                (Ok((Server::assumed(Service::SelfHosted), DateTime::now())), "test")
            }
        };
        let info = info.map(|(server, now)| {
            rawdoc! {
                "now": now,
                "name": server.name(),
                "database": database,
                "topology": <&str>::from(server.topology()),
                "metered": server.is_metered(),
                "lacks": RawArrayBuf::from_iter(server.lacks()),
            }
        });
        Ok(self.lower_reply(info.map(RawDocumentBuf::into_bytes)))
    }

    async fn describe(&mut self, reader: Resource<Reader>, collection: String) -> Answer<Vec<u8>> {
        let source = self.table.get(&reader)?.source_of(&collection)?;
        let _waiting = self.meter.waits.begin();
        let described = source.layout(&collection).await.and_then(|layout| {
            let mut described =
                Document::from_iter(layout.kind.map(|kind| ("kind".into(), kind.into())));
            if let Identity::Key(paths) = layout.identity {
                described.insert("key", paths);
            }
            Ok(described.to_vec().map_err(Violation::from)?)
        });
        Ok(self.lower_reply(described))
    }

    async fn recent_writes(
        &mut self,
        reader: Resource<Reader>,
        collection: String,
        query: Vec<u8>,
    ) -> Answer<Vec<u8>> {
        let source = self.table.get(&reader)?.source_of(&collection)?;
        let query = RecentQuery::parse(&query)?;
        let _waiting = self.meter.waits.begin();
        let writes = match source {
            Source::Database { reading, .. } => reading.recent_writes(&collection, &query).await,
            Source::MockData(_) => Ok(RecentWrites::default()),
        };
        let encode = |writes| Ok(Document::from(writes).to_vec().map_err(Violation::from)?);
        Ok(self.lower_reply(writes.and_then(encode)))
    }

    async fn collections(&mut self, reader: Resource<Reader>, query: Vec<u8>) -> Answer<Vec<u8>> {
        let Reader { source, grants, .. } = self.table.get(&reader)?;
        let (source, selection) =
            (source.clone(), grants.selection().map_err(Problem::from)?.clone());
        self.meter.count(query.len() * crate::extended_json::PARSE_COST)?;
        let query = CatalogQuery::parse(&query)?;
        let _waiting = self.meter.waits.begin();
        let entries = match source {
            Source::Database { reading, .. } => reading.database.catalog(&selection, &query).await,
            Source::MockData(_) => Ok(Vec::new()),
        };
        let encode = |entry| Ok(Document::from(entry).to_vec().map_err(Violation::from)?);
        let encoded =
            entries.and_then(|all| all.into_iter().map(encode).collect::<Result<Vec<_>>>());
        Ok(self.lower_reply(encoded.map(|all| all.concat())))
    }

    async fn drop(&mut self, _: Resource<Reader>) -> wasmtime::Result<()> {
        Ok(())
    }
}

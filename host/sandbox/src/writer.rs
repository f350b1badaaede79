//! The resource `writer`. It checks and queues a delivery's writes; the host sends them later.

use std::collections::HashSet;

use bson::oid::ObjectId;
use bson::{RawDocument, RawDocumentBuf};
use eclusa_bson::raw;
use eclusa_core::budget::Reservation;
use eclusa_core::message::Items;
use eclusa_core::{Problem, Result, excerpt, problem};
use eclusa_guard::alteration::Alteration;
use eclusa_guard::{Action, Grants, Statement};
use eclusa_mongo::{Insert, Write, origin_of};
use wasmtime::component::Resource;

use crate::call::Call;
use crate::wit;
pub use crate::wit::mongodb::Origin;

/// The host's approximate overhead in bytes for each write, and for each rejection.
const WRITE_COST: usize = 128;
const REJECTION_COST: usize = 1024;

pub struct Writer {
    /// One for each line of the batch.
    items: Vec<Items>,
    /// The origins used by inserts. Two inserts with the same origin would get the same `_id`.
    used_origins: HashSet<(u32, u32)>,
    may_delete: bool,
    /// The collections that the statements may name.
    pub grants: Grants,
    /// If set, only this origin's documents may be written.
    pub origin: Option<String>,
    /// The messages of the batch if they are BSON, until the guest takes them.
    pub bson_messages: Vec<u8>,
    pub(crate) queued: Writes,
}

#[derive(Default)]
pub struct Writes {
    pub writes: Vec<Write>,
    pub origins: Vec<Origin>,
    pub rejected: Vec<(Origin, Problem)>,
    /// The memory that these writes take from the budget.
    pub held: Reservation,
}

impl Writes {
    /// Appends the writes of a call whose first payload has the index `first` in the batch.
    pub fn append(&mut self, first: usize, other: Self) {
        let moved = |origin: Origin| Origin { message: origin.message + first as u32, ..origin };
        self.writes.extend(other.writes);
        self.origins.extend(other.origins.into_iter().map(moved));
        self.rejected.extend(other.rejected.into_iter().map(|(origin, why)| (moved(origin), why)));
        self.held.absorb(other.held);
    }
}

impl Writer {
    pub fn new(items: Vec<Items>, may_delete: bool) -> Self {
        let used_origins = HashSet::with_capacity(items.len());
        Self {
            items,
            used_origins,
            may_delete,
            grants: Grants::default(),
            origin: None,
            bson_messages: Vec::new(),
            queued: Writes::default(),
        }
    }

    /// The `_id` that belongs to an origin, unless the origin is forged.
    fn id(&self, origin: Origin) -> Result<ObjectId> {
        self.items
            .get(origin.message as usize)
            .and_then(|items| items.object_id(origin.index))
            .ok_or_else(|| problem!("plugin_denied-origin"))
    }

    /// The outer error ends the call; the inner one fails only this item.
    fn insert(&mut self, document: &RawDocument, origin: Origin) -> Result<Result<Write>> {
        let id = self.id(origin)?;
        if !self.used_origins.insert((origin.message, origin.index)) {
            return Err(problem!("plugin_denied-origin"));
        }
        if let Err(problem) = self.check_target(None, raw::field(document.as_bytes(), "_id")) {
            return Ok(Err(problem));
        }
        if let Err(violation) = eclusa_guard::data(document) {
            return Ok(Err(violation.into()));
        }
        let is_derived = !matches!(document.get("_id"), Ok(Some(_)));
        let document = if is_derived { with_id(document, id)? } else { document.to_owned() };
        Ok(fits(&document).map(|()| Write::Insert(Insert { document, is_derived })))
    }

    fn keyed(action: Action) -> impl Fn(&mut Self, &RawDocument, Origin) -> Result<Result<Write>> {
        move |writer, statement, origin| {
            writer.id(origin)?;
            let checked = Statement::parse_as(action, statement.as_bytes()).map_err(Problem::from);
            if !writer.may_delete && checked.as_ref().is_ok_and(Statement::deletes) {
                return Ok(Err(problem!("plugin_denied-delete")));
            }
            Ok(checked.and_then(|checked| {
                let id = raw::get(checked.filter().as_bytes(), "_id.$eq");
                writer.check_target(checked.collection(), id)?;
                fits(checked.body()).map(|()| Write::Keyed(checked))
            }))
        }
    }

    fn alter(&mut self, alteration: &RawDocument, origin: Origin) -> Result<Result<Write>> {
        self.id(origin)?;
        let checked = Alteration::parse(alteration.as_bytes(), &self.grants);
        Ok(checked.map(|checked| Write::Alter(checked.into())).map_err(Problem::from))
    }

    /// A database mirror must name one of its collections, and no other job may name any.
    fn check_target(&self, collection: Option<&str>, id: Option<raw::Value>) -> Result<()> {
        let is_allowed = match collection {
            Some(name) => self.grants.selection().is_ok() && self.grants.allows(name),
            None => self.grants.selection().is_err(),
        };
        if !is_allowed {
            return Err(problem!(
                "plugin_denied-target",
                name = excerpt(collection.unwrap_or_default())
            ));
        }
        match &self.origin {
            Some(origin) if id.and_then(origin_of) != Some(origin) => {
                Err(problem!("plugin_denied-foreign", origin = origin))
            }
            _ => Ok(()),
        }
    }
}

impl Call {
    async fn queue(
        &mut self,
        writer: &Resource<Writer>,
        documents: &[u8],
        origins: Vec<Origin>,
        check: impl Fn(&mut Writer, &RawDocument, Origin) -> Result<Result<Write>>,
    ) -> wasmtime::Result<()> {
        self.meter.hold(documents.len() + origins.len() * WRITE_COST).await?;
        let writer = self.table.get_mut(writer)?;
        let mut origins = origins.into_iter();
        for document in eclusa_guard::split(documents) {
            let document = document.map_err(Problem::from)?;
            let origin = origins.next().ok_or_else(|| problem!("plugin_denied-origin"))?;
            match check(writer, document, origin)? {
                Ok(write) => {
                    writer.queued.writes.push(write);
                    writer.queued.origins.push(origin);
                }
                Err(problem) => {
                    self.meter.hold(REJECTION_COST).await?;
                    writer.queued.rejected.push((origin, problem));
                }
            }
            self.meter.progress();
        }
        origins.next().map_or(Ok(()), |_| Err(problem!("plugin_denied-origin").into()))
    }
}

impl wit::mongodb::HostWriter for Call {
    async fn bson_messages(&mut self, writer: Resource<Writer>) -> wasmtime::Result<Vec<u8>> {
        Ok(std::mem::take(&mut self.table.get_mut(&writer)?.bson_messages))
    }

    async fn insert(
        &mut self,
        writer: Resource<Writer>,
        documents: Vec<u8>,
        origins: Vec<Origin>,
    ) -> wasmtime::Result<()> {
        self.queue(&writer, &documents, origins, Writer::insert).await
    }

    async fn update(
        &mut self,
        writer: Resource<Writer>,
        statements: Vec<u8>,
        origins: Vec<Origin>,
    ) -> wasmtime::Result<()> {
        self.queue(&writer, &statements, origins, Writer::keyed(Action::Update)).await
    }

    async fn replace(
        &mut self,
        writer: Resource<Writer>,
        statements: Vec<u8>,
        origins: Vec<Origin>,
    ) -> wasmtime::Result<()> {
        self.queue(&writer, &statements, origins, Writer::keyed(Action::Replace)).await
    }

    async fn delete(
        &mut self,
        writer: Resource<Writer>,
        statements: Vec<u8>,
        origins: Vec<Origin>,
    ) -> wasmtime::Result<()> {
        self.queue(&writer, &statements, origins, Writer::keyed(Action::Delete)).await
    }

    async fn alter(
        &mut self,
        writer: Resource<Writer>,
        alterations: Vec<u8>,
        origins: Vec<Origin>,
    ) -> wasmtime::Result<()> {
        self.queue(&writer, &alterations, origins, Writer::alter).await
    }

    async fn reject(
        &mut self,
        writer: Resource<Writer>,
        origin: Origin,
        problem: wit::types::Problem,
    ) -> wasmtime::Result<()> {
        self.meter.hold(REJECTION_COST + problem.details.len()).await?;
        self.meter.progress();
        let problem = self.lift(problem);
        let writer = self.table.get_mut(&writer)?;
        writer.id(origin)?;
        writer.queued.rejected.push((origin, problem));
        Ok(())
    }

    async fn drop(&mut self, _: Resource<Writer>) -> wasmtime::Result<()> {
        Ok(())
    }
}

fn with_id(document: &RawDocument, id: ObjectId) -> Result<RawDocumentBuf> {
    let element = b"\x07_id\0";
    let fields = &document.as_bytes()[4..];
    let length = (4 + element.len() + id.bytes().len() + fields.len()) as u32;
    let bytes = [&length.to_le_bytes()[..], element, &id.bytes(), fields].concat();
    RawDocumentBuf::from_bytes(bytes).map_err(|error| eclusa_guard::Violation::from(error).into())
}

fn fits(document: &RawDocument) -> Result<()> {
    let bytes = document.as_bytes().len();
    if bytes <= Insert::MAX_BYTES { Ok(()) } else { Err(Insert::too_large(bytes)) }
}

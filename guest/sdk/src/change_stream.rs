use bson::{Document, RawDocument};

use crate::Problem;
use crate::bindings::eclusa::connector::mongodb;

/// A short-lived stream of a collection's change events. Commit its [`token`](Self::token), and
/// resume from that token in the next run.
#[derive(Debug)]
pub struct ChangeStream(pub(crate) mongodb::ChangeStream);

/// Consecutive events of a [`ChangeStream`].
#[derive(Debug)]
pub struct Events(Vec<u8>);

impl ChangeStream {
    /// Waits for the next events. `None` means that the run should end.
    ///
    /// # Errors
    ///
    /// `history_lost` if the oplog has passed the token, `watch_ended` if the collection was
    /// dropped or renamed, `watch_unsupported` if the server has no oplog, `collection_not_found`
    /// if the collection does not exist yet, or a failure of the server.
    pub fn next_events(&self) -> Result<Option<Events>, Problem> {
        let bytes = self.0.next()?;
        Ok((!bytes.is_empty()).then_some(Events(bytes)))
    }

    /// The position after all the events returned so far. It also advances while there are no
    /// events.
    ///
    /// # Errors
    ///
    /// `value_invalid` if the host's token is not valid BSON.
    pub fn token(&self) -> Result<Document, Problem> {
        Ok(Document::from_reader(&self.0.token()[..])?)
    }
}

impl Events {
    /// Each event. Its `_id` is the token of the position after it.
    pub fn documents(&self) -> impl Iterator<Item = &RawDocument> {
        crate::reader::split(&self.0)
    }
}

mod ignored;

use eclusa_core::Problem;
use eclusa_guard::Watch;
use eclusa_mongo::Changes;
use wasmtime::component::Resource;

use crate::call::{Answer, Call};
use crate::{Reader, Source, wit};

#[expect(unreachable_pub, reason = "the generated bindings export it")]
pub struct ChangeStream {
    changes: Changes,
    source: Source,
}

impl Call {
    pub(crate) async fn open_stream(
        &mut self,
        reader: &Resource<Reader>,
        collection: &str,
        request: &[u8],
    ) -> Answer<Resource<ChangeStream>> {
        let Reader { grants, reply_paths, .. } = self.table.get(reader)?;
        let mut watch = Watch::parse(collection, request, grants).map_err(Problem::from)?;
        if !reply_paths.is_empty() {
            watch = watch.filtered(ignored::filter(reply_paths));
        }
        let _waiting = self.meter.waits.begin();
        let source = self.begin(reader, request)?;
        let opened = match &source {
            Source::Database { reading, listens } => reading.watch(watch, *listens).await,
            Source::MockData(mock) => Ok(Changes::of(mock.of(collection))),
        };
        self.push_cursor(opened.map(|changes| ChangeStream { changes, source }))
    }
}

impl wit::mongodb::HostChangeStream for Call {
    async fn next(&mut self, stream: Resource<ChangeStream>) -> Answer<Vec<u8>> {
        let _waiting = self.meter.waits.begin();
        let ChangeStream { changes, source } = self.table.get_mut(&stream)?;
        let events = changes.next().await;
        if let (Source::Database { reading, .. }, Ok(events)) = (source, &events) {
            reading.note_events(events);
        }
        if events.as_ref().is_ok_and(|events| !events.is_empty()) {
            self.meter.progress();
        }
        Ok(self.lower_reply(events))
    }

    async fn token(&mut self, stream: Resource<ChangeStream>) -> wasmtime::Result<Vec<u8>> {
        Ok(self.table.get(&stream)?.changes.token.as_bytes().into())
    }

    async fn drop(&mut self, stream: Resource<ChangeStream>) -> wasmtime::Result<()> {
        self.table.delete(stream)?;
        self.meter.close_cursor();
        Ok(())
    }
}

//! Converts a change event to a message. The server cannot do it, because not every server has the
//! expressions that it would need.

use eclusa_bson::raw;
use eclusa_bson::raw::Value;
use eclusa_sdk::bson::spec::ElementType;

/// The format of one stream's messages.
#[derive(Clone, Copy, Default)]
pub(in crate::collector) struct EventFormat {
    /// If set, this replaces each event's `operationType`.
    pub(in crate::collector) operation: Option<&'static str>,
    pub(in crate::collector) pre_images: bool,
}

impl EventFormat {
    /// `{operation, key, document, time}`, and with pre-images `before`.
    pub(in crate::collector) fn message(self, event: &[u8]) -> Vec<u8> {
        self.message_of(None, event)
    }

    /// The same with the name of its `collection`, which is a string.
    pub(in crate::collector) fn message_of(
        self,
        collection: Option<Value>,
        event: &[u8],
    ) -> Vec<u8> {
        let field = |name| raw::field(event, name);
        let text = self.operation.map(|text| raw::string(text.as_bytes()));
        let operation = text.as_deref().map(Value::string);
        // Before MongoDB 6.0 an event has only its cluster time, whose high half counts seconds.
        let seconds = || Some(u32::from_le_bytes(*field("clusterTime")?.bytes.last_chunk()?));
        let millis = seconds().map(|seconds| (i64::from(seconds) * 1000).to_le_bytes());
        let cluster_time =
            millis.as_ref().map(|bytes| Value { kind: ElementType::DateTime, bytes });
        let fields = [
            ("operation", operation.or_else(|| field("operationType"))),
            ("key", field("documentKey")),
            ("document", field("fullDocument")),
            ("time", field("wallTime").or(cluster_time)),
        ];
        let before = self.pre_images.then(|| ("before", field("fullDocumentBeforeChange")));
        let fields = collection
            .map(|name| ("collection", Some(name)))
            .into_iter()
            .chain(fields)
            .chain(before);
        raw::document(fields.map(|(name, value)| (name.as_bytes(), value.unwrap_or(Value::NULL))))
    }
}

#[cfg(test)]
mod tests {
    use eclusa_sdk::bson::{DateTime, Document, Timestamp, doc};

    use super::*;

    fn of(event: Document, operation: Option<&'static str>) -> Document {
        let form = EventFormat { operation, pre_images: false };
        Document::from_reader(&form.message(&event.to_vec().unwrap())[..]).unwrap()
    }

    #[test]
    fn the_time_is_the_best_that_the_event_has() {
        let cluster = Timestamp { time: 7, increment: 9 };
        let wall = DateTime::from_millis(7250);
        let time =
            |event| of(event, None).get_datetime("time").ok().map(|at| at.timestamp_millis());
        assert_eq!(time(doc! { "clusterTime": cluster, "wallTime": wall }), Some(7250));
        assert_eq!(time(doc! { "clusterTime": cluster }), Some(7000));
        assert_eq!(
            of(doc! { "documentKey": { "_id": 1 } }, Some("upsert")),
            doc! { "operation": "upsert", "key": { "_id": 1 }, "document": null, "time": null }
        );
    }
}

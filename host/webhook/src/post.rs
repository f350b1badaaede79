//! The payloads that are sent, and their ids.
//!
//! An id is the same in every attempt, and depends on everything that the content depends on.

use std::collections::HashMap;
use std::fmt::Write;

use eclusa_config::{BatchFormat, Placeholders};
use eclusa_core::Result;
use eclusa_core::message::MessageId;
use sha2::{Digest, Sha256};

use crate::target;

/// The bytes in an item of a batch besides its payload.
const FRAME: usize = 57;

#[derive(Clone, Debug)]
pub struct Post {
    pub(crate) id: MessageId,
    /// The outbox message that the payload comes from.
    pub(crate) message: MessageId,
    pub payload: String,
    /// The values of the webhook's placeholders.
    pub(crate) values: Vec<String>,
}

impl Post {
    /// The post for an untransformed message that has been delivered `replays` times before.
    pub fn whole(message: MessageId, replays: usize, payload: &str) -> Self {
        let id = if replays == 0 { message } else { MessageId::derived(origin(message, replays)) };
        Self { id, message, payload: payload.to_owned(), values: Vec::new() }
    }

    /// The posts for a transformer's output. A payload's id does not depend on its position, so a
    /// fixed transformer does not resend a payload under a new id.
    pub fn parts<'a>(
        message: MessageId,
        replays: usize,
        payloads: impl Iterator<Item = &'a str>,
    ) -> impl Iterator<Item = Self> {
        let mut seen = HashMap::<_, u64>::new();
        payloads.map(move |payload| {
            let equals = seen.entry(payload).or_default();
            *equals += 1;
            let digest = origin(message, replays).chain_update(equals.to_be_bytes());
            let id = MessageId::derived(digest.chain_update(payload));
            Self { id, message, payload: payload.to_owned(), values: Vec::new() }
        })
    }

    /// Takes the values of the placeholders from a guest's result. Fails if one could leave its place.
    pub fn with_values(self, names: &Placeholders, result: &str) -> Result<Self> {
        Ok(Self { values: target::check(names, result)?, ..self })
    }

    /// What a dry run shows, as JSON. The rest of the URL and of the headers may be secret.
    pub fn preview(&self) -> String {
        let values = (!self.values.is_empty())
            .then(|| format!(r#","placeholders":{}"#, serde_json::json!(self.values)));
        format!(r#"{{"post":{}{}}}"#, self.payload, values.unwrap_or_default())
    }
}

fn origin(message: MessageId, replays: usize) -> Sha256 {
    Sha256::new_with_prefix(message.to_uuid()).chain_update((replays as u64).to_be_bytes())
}

/// The id and the body of a request. Without a `format` it has one post.
pub(crate) fn body(posts: &[Post], format: Option<BatchFormat>) -> (MessageId, String) {
    let [open, between, close] = match format {
        None => return (posts[0].id, posts[0].payload.clone()),
        Some(BatchFormat::Array) => ["[", ",", "]"],
        Some(BatchFormat::Lines) => ["", "\n", "\n"],
    };
    let mut digest = Sha256::new_with_prefix("batch");
    let size: usize = posts.iter().map(|post| post.payload.len() + FRAME).sum();
    let mut body = String::with_capacity(size + open.len());
    for (at, Post { id, payload, .. }) in posts.iter().enumerate() {
        digest.update(id.to_uuid());
        let before = if at == 0 { open } else { between };
        write!(body, r#"{before}{{"id":"{id}","payload":{payload}}}"#).ok();
    }
    (MessageId::derived(digest), body + close)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(eclusa_testing::seeded(256))]

        #[test]
        fn an_id_names_one_payload_of_one_sending_in_any_order(
            payloads in prop::collection::vec("[0-2]", 1..8),
        ) {
            let message = MessageId::series();
            let parts = |replays, payloads: &mut dyn Iterator<Item = &String>| {
                let posts = Post::parts(message, replays, payloads.map(String::as_str));
                HashSet::<_>::from_iter(posts.map(|post| (post.id, post.payload)))
            };
            let first = parts(0, &mut payloads.iter());
            prop_assert_eq!(&first, &parts(0, &mut payloads.iter().rev()));

            let wholes = [0, 1, 2].map(|replays| Post::whole(message, replays, "0"));
            prop_assert_eq!(wholes[0].id, message);
            let mut ids = HashSet::<_>::from_iter(wholes.iter().map(|post| post.id));
            ids.extend([&wholes[..1], &wholes].map(|posts| body(posts, Some(BatchFormat::Array)).0));
            ids.extend(first.into_iter().chain(parts(1, &mut payloads.iter())).map(|(id, _)| id));
            prop_assert_eq!(ids.len(), 5 + 2 * payloads.len());
        }
    }
}

//! Sends a post-collect update: for many documents at once if that is safe, else one by one.

use bson::{Bson, Document, doc};
use eclusa_core::Result;
use eclusa_core::message::Effect;
use eclusa_guard::{Statement, Update, Violation, key};

use super::check::{Content, MAX_CONTENT_BYTES, Pending};
use super::{MarkOutcome, is_partial};
use crate::writer::Writer;
use crate::{Identity, Write};

pub(super) struct Candidate<'a> {
    pub(super) pending: Pending<'a>,
    /// What the document must still hold, besides its key.
    pub(super) content: Option<Content>,
}

pub(super) struct Sender<'s> {
    pub(super) writer: Writer<'s>,
    pub(super) update: &'s Update,
    pub(super) identity: Identity,
    pub(super) is_sharded: bool,
    /// Whether a filter can compare whole documents.
    pub(super) compares_documents: bool,
}

impl Sender<'_> {
    /// Returns the documents that the update may have missed.
    pub(super) async fn send<'a>(
        &self,
        candidates: Vec<Candidate<'a>>,
        marked: &mut MarkOutcome<'a>,
    ) -> Result<Vec<Pending<'a>>> {
        let mut missed = Vec::new();
        for command in commands(candidates) {
            // `updateMany` goes to every shard unchecked, and misses a chunk that is migrating.
            let is_plain = command[0].content.is_none();
            let use_many = !self.is_sharded && (is_plain || self.compares_documents);
            match if use_many { self.update_many(&command).await? } else { None } {
                Some(matched) if matched >= command.len() as u64 => {}
                Some(_) => missed.extend(command),
                None => {
                    let mut unmatched = self.update_each(command, marked).await?;
                    // So does an `updateOne` without the shard key, which is therefore retried.
                    let partial = unmatched.extract_if(.., |candidate| {
                        is_partial(&candidate.pending.key, &self.identity)
                    });
                    let partial = Vec::from_iter(partial);
                    unmatched.extend(self.update_each(partial, marked).await?);
                    missed.extend(unmatched);
                }
            }
        }
        Ok(missed.into_iter().map(|candidate| candidate.pending).collect())
    }

    /// Returns the number of matches. `None` if the server stopped at some document; it does not
    /// say which.
    async fn update_many(&self, command: &[Candidate<'_>]) -> Result<Option<u64>> {
        self.writer.check_fence()?;
        let mut filter = key::any_of(command.iter().map(|candidate| &candidate.pending.key));
        let contents = Vec::from_iter(command.iter().filter_map(|item| item.content.as_ref()));
        if let Some(first) = contents.first() {
            let all = Vec::from_iter(contents.iter().map(|content| &content.fields));
            // `$indexOfArray` finds a value by its hash, while `$in` would compare each item.
            let position = doc! { "$indexOfArray": [{ "$literal": all }, first.expression()] };
            filter.insert("$expr", doc! { "$gte": [position, 0] });
        }
        let changes = self.update.as_document().clone();
        let concern = self.writer.concern().await?;
        let sent = self.writer.database.run(|database| {
            let collection = self.writer.collection(&database, concern);
            self.writer.fenced(async move { collection.update_many(filter, changes).await })
        });
        match sent.await {
            Ok(result) => Ok(Some(result.matched_count)),
            Err(failure) if failure.may_blame_content() || failure.is_throttled() => Ok(None),
            Err(failure) => Err(failure.problem),
        }
    }

    /// Updates the documents one by one, and returns those that did not match.
    async fn update_each<'a>(
        &self,
        candidates: Vec<Candidate<'a>>,
        marked: &mut MarkOutcome<'a>,
    ) -> Result<Vec<Candidate<'a>>> {
        let writes = candidates.iter().map(|candidate| self.statement(candidate).map(Write::Keyed));
        let writes: Vec<_> = writes.collect::<Result<_, _>>()?;
        let Writer { database, target, fence, .. } = self.writer;
        let written = database.write(target, &writes, false, fence).await;
        let mut unmatched = Vec::new();
        for (candidate, effect) in candidates.into_iter().zip(written.effects) {
            match effect {
                Some(Effect::Rejected(problem)) => {
                    marked.refused.push((candidate.pending.raw_key, problem))
                }
                Some(Effect::Updated { matched: 0, .. }) => unmatched.push(candidate),
                _ => {}
            }
        }
        written.stall.map_or(Ok(unmatched), |stall| Err(stall.problem))
    }

    fn statement(
        &self,
        Candidate { pending, content }: &Candidate,
    ) -> Result<Statement, Violation> {
        let Some(content) = content else { return Statement::by_key(&pending.key, self.update) };
        if self.compares_documents {
            let is_same = doc! { "$eq": [content.expression(), { "$literal": &content.fields }] };
            return Statement::by_key(&pending.key, self.update)?.only_if(&is_same);
        }
        let is_comparable = |(name, value): &(String, Bson)| {
            !name.is_empty() && !name.contains(['.', '$']) && *value != Bson::Undefined
        };
        let fields = content.fields.clone().into_iter().filter(is_comparable);
        Statement::by_key(&pending.key.clone().into_iter().chain(fields).collect(), self.update)
    }
}

impl Content {
    /// The expression that selects the same fields from a stored document.
    fn expression(&self) -> Bson {
        let Some(names) = &self.names else { return "$$ROOT".into() };
        Document::from_iter(names.iter().map(|name| (name.clone(), format!("${name}").into())))
            .into()
    }
}

/// Groups the documents into commands of bounded size, each with conditions of one form.
fn commands(candidates: Vec<Candidate>) -> Vec<Vec<Candidate>> {
    let mut commands = Vec::<Vec<Candidate>>::new();
    let mut bytes = 0;
    for candidate in candidates {
        let form = |item: &Candidate| item.content.as_ref().map(|content| content.names.clone());
        let size = candidate.content.as_ref().map_or(0, |content| content.bytes);
        bytes += size;
        match commands.last_mut() {
            Some(open) if bytes <= MAX_CONTENT_BYTES && form(&open[0]) == form(&candidate) => {
                open.push(candidate)
            }
            _ => {
                commands.push(vec![candidate]);
                bytes = size;
            }
        }
    }
    commands
}

//! Sends a post-collect update: for many documents at once where that is safe, and else for each.

use std::sync::Arc;

use bson::{Bson, Document, doc};
use eclusa_core::message::Effect;
use eclusa_core::{Fence, Result};
use eclusa_guard::{Statement, Update, Violation, key};

use super::check::{Content, LARGEST_CONTENT, Pending};
use super::{Marked, is_vague};
use crate::write::{fenced, pass};
use crate::{Database, Disposition, Failure, Identity, Target, Write};

/// A document to update.
pub(super) struct Candidate<'a> {
    pub(super) pending: Pending<'a>,
    /// What it must still hold, beside its key.
    pub(super) content: Option<Content>,
}

pub(super) struct Sender<'s> {
    pub(super) database: &'s Arc<Database>,
    pub(super) target: Target<'s>,
    pub(super) update: &'s Update,
    pub(super) fence: &'s Fence,
    pub(super) identity: Identity,
    pub(super) is_sharded: bool,
    /// Whether a filter can compare whole documents.
    pub(super) compares_documents: bool,
}

impl Sender<'_> {
    /// Gives those that the update may have missed.
    pub(super) async fn send<'a>(
        &self,
        candidates: Vec<Candidate<'a>>,
        marked: &mut Marked<'a>,
    ) -> Result<Vec<Pending<'a>>> {
        let mut missed = Vec::new();
        for command in commands(candidates) {
            // An update of many goes to every shard unchecked, and misses a chunk that is moving.
            let is_plain = command[0].content.is_none();
            let at_once = !self.is_sharded && (is_plain || self.compares_documents);
            match if at_once { self.at_once(&command).await? } else { None } {
                Some(matched) if matched >= command.len() as u64 => {}
                Some(_) => missed.extend(command),
                None => {
                    let mut unmatched = self.singly(command, marked).await?;
                    // So does an update of one that lacks the shard key.
                    let vague =
                        unmatched.extract_if(.., |own| is_vague(&own.pending.key, &self.identity));
                    let vague = Vec::from_iter(vague);
                    unmatched.extend(self.singly(vague, marked).await?);
                    missed.extend(unmatched);
                }
            }
        }
        Ok(missed.into_iter().map(|own| own.pending).collect())
    }

    /// Counts those that matched. `None` if the server stopped at some document, which it does without
    /// saying which.
    async fn at_once(&self, command: &[Candidate<'_>]) -> Result<Option<u64>> {
        pass(self.fence)?;
        let mut filter = key::any_of(command.iter().map(|own| &own.pending.key));
        let contents = Vec::from_iter(command.iter().filter_map(|own| own.content.as_ref()));
        if let Some(first) = contents.first() {
            let all = Vec::from_iter(contents.iter().map(|content| &content.fields));
            // The server looks a value up in such a list by its hash, where `$in` would try each.
            let position = doc! { "$indexOfArray": [{ "$literal": all }, first.subject()] };
            filter.insert("$expr", doc! { "$gte": [position, 0] });
        }
        let changes = self.update.as_document().clone();
        let concern = self.database.concern_for(&self.target).await?;
        let sent = self.database.run(|database| {
            let collection = self.target.within(&database, concern);
            fenced(self.fence, async move { collection.update_many(filter, changes).await })
        });
        match sent.await {
            Ok(result) => Ok(Some(result.matched_count)),
            Err(Failure {
                disposition:
                    Disposition::Refused | Disposition::Unexplained | Disposition::Throttled(_),
                ..
            }) => Ok(None),
            Err(failure) => Err(failure.problem),
        }
    }

    /// Gives those that matched nothing.
    async fn singly<'a>(
        &self,
        candidates: Vec<Candidate<'a>>,
        marked: &mut Marked<'a>,
    ) -> Result<Vec<Candidate<'a>>> {
        let writes = candidates.iter().map(|own| self.statement(own).map(Write::Keyed));
        let writes: Vec<_> = writes.collect::<Result<_, _>>()?;
        let written = self.database.write(&self.target, &writes, false, self.fence).await;
        let mut unmatched = Vec::new();
        for (candidate, effect) in candidates.into_iter().zip(written.effects) {
            match effect {
                Some(Effect::Rejected(problem)) => {
                    marked.refused.push((candidate.pending.written, problem))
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
            let is_same = doc! { "$eq": [content.subject(), { "$literal": &content.fields }] };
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
    /// The expression that gives the same of a stored document.
    fn subject(&self) -> Bson {
        let Some(names) = &self.names else { return "$$ROOT".into() };
        Document::from_iter(names.iter().map(|name| (name.clone(), format!("${name}").into())))
            .into()
    }
}

/// Deals the documents out to commands, each with conditions of one form and of a bounded size.
fn commands(candidates: Vec<Candidate>) -> Vec<Vec<Candidate>> {
    let mut commands = Vec::<Vec<Candidate>>::new();
    let mut bytes = 0;
    for candidate in candidates {
        let form = |own: &Candidate| own.content.as_ref().map(|content| content.names.clone());
        let own = candidate.content.as_ref().map_or(0, |content| content.bytes);
        bytes += own;
        match commands.last_mut() {
            Some(open) if bytes <= LARGEST_CONTENT && form(&open[0]) == form(&candidate) => {
                open.push(candidate)
            }
            _ => {
                commands.push(vec![candidate]);
                bytes = own;
            }
        }
    }
    commands
}

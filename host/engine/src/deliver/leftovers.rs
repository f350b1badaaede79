//! What an earlier revision wrote that a replay of its messages does not write over.

use std::collections::BTreeSet;

use eclusa_bson::overlaps;
use eclusa_core::key::{Collation, Key};
use eclusa_core::{Problem, Result, problem};
use eclusa_guard::{Action, Statement};
use eclusa_store::{MessageScan, Selection};

use super::plan_each::{MessagePlan, plan_each};
use super::precedence::{changes, next_page, statement};
use crate::application::{Host, Job};
use crate::destination::Sink;

/// The most fields that are named, since a payload can choose their names.
const MAX_FIELDS: usize = 100;

#[derive(Default)]
pub(super) struct Leftovers {
    pub(super) fields: Vec<String>,
    pub(super) warnings: Vec<Problem>,
}

#[derive(Default)]
struct Tally {
    fields: BTreeSet<String>,
    /// The writes to documents that the same message no longer writes at all.
    elsewhere: u64,
}

impl Leftovers {
    /// Finds nothing unless the selection names a revision.
    pub(super) async fn find(host: &Host, job: &Job<Sink>, selection: &Selection) -> Result<Self> {
        let Some(number) = selection.revision.filter(|_| job.config.uses_database()) else {
            return Ok(Self::default());
        };
        let former = match job.at_revision(host, number).await {
            Ok(Some(former)) => former,
            Ok(None) => return Ok(Self::default()),
            Err(problem) if problem.is_transient() => return Err(problem),
            Err(problem) => {
                let facts = vec![("revision", number.to_string())];
                let warnings = vec![problem.within("replay_partial-unknown", facts)];
                return Ok(Self { warnings, ..Self::default() });
            }
        };
        let is_here = former.config.collection == job.config.collection;
        let mut tally = Tally::default();
        let mut scan = MessageScan::new(job.queue(), selection.clone());
        while let Some((page, plans)) = next_page(host, job, &mut scan).await? {
            let written = plan_each(&former, &page.batch, 0..plans.len()).await?;
            for (then, now) in written.iter().zip(&plans).filter(|(_, now)| now.rejected.is_empty())
            {
                match is_here {
                    true => tally.add(then, now),
                    false => tally.elsewhere += then.writes.len() as u64,
                }
            }
        }
        let fields = Vec::from_iter(tally.fields);
        let mut warnings = Vec::new();
        if !fields.is_empty() {
            let fields = fields.join(", ");
            warnings.push(problem!("replay_partial-fields", revision = number, fields = fields));
        }
        if let count @ 1.. = tally.elsewhere {
            let name = &former.config.collection;
            warnings.push(problem!(
                "replay_partial-documents",
                revision = number,
                count = count,
                name = name
            ));
        }
        Ok(Self { fields, warnings })
    }
}

impl Tally {
    fn add(&mut self, then: &MessagePlan, now: &MessagePlan) {
        let key = |statement: &Statement| Key::of_statement(statement, &Collation::Simple).digest();
        let new =
            Vec::from_iter(now.writes.iter().filter_map(statement).map(|new| (key(&new), new)));
        let old = Vec::from_iter(then.writes.iter().filter_map(statement));
        // An insert with a derived `_id` is replaced only by another such insert.
        let derived = [then.writes.len() - old.len(), now.writes.len() - new.len()];
        self.elsewhere += derived[0].saturating_sub(derived[1]) as u64;
        for old in old {
            let document = key(&old);
            let same =
                Vec::from_iter(new.iter().filter(|(key, _)| *key == document).map(|(_, new)| new));
            self.elsewhere += u64::from(same.is_empty());
            if same.is_empty() || same.iter().any(|new| new.action() != Action::Update) {
                continue;
            }
            let is_written_again = |path: &str| {
                let mut again = same.iter().flat_map(|new| changes(new)).map(|(path, _)| path);
                again.any(|other| other.len() <= path.len() && overlaps(other, path))
                    || eclusa_core::key::values(&old).any(|(key, _)| key == path.as_bytes())
            };
            let left = paths(&old).into_iter().filter(|path| !is_written_again(path));
            self.fields
                .extend(left.take(MAX_FIELDS.saturating_sub(self.fields.len())).map(Into::into));
        }
    }
}

/// The paths that a statement gives a value.
fn paths(statement: &Statement) -> Vec<&str> {
    match statement.action() {
        Action::Update => {
            let set = changes(statement).filter(|(_, operator)| *operator != "$unset");
            set.map(|(path, _)| path).collect()
        }
        _ => statement.body().iter().flatten().map(|(name, _)| name.as_str()).collect(),
    }
}

//! Changes to a database mirror's collections as a whole. Each starts from what the server has, so
//! it is safe to start again after an unknown outcome.

mod drift;
mod duplicates;
mod prune;

use std::sync::Arc;
use std::time::Duration;

use bson::{Document, doc};
use eclusa_core::message::Effect;
use eclusa_core::server::ErrorClass;
use eclusa_core::{Code, Fence, Problem, problem};
use eclusa_guard::alteration::{Change, Definition, Pruning};
use mongodb::error::Error;

pub use self::drift::Step;
use crate::failure::unconfirmed;
use crate::writer::Writer;
use crate::{Database, Disposition, Failure, Original, Target};

/// An index is built by one command, which takes as long as its collection is large.
const BUILD_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// How often a long command looks whether its job has been paused.
const POLL: Duration = Duration::from_millis(200);

/// One collection of a database mirror, while it is altered.
struct Alterer<'a> {
    writer: Writer<'a>,
    original: &'a Original,
}

impl Database {
    /// A change that the server refuses gives [`Effect::Rejected`].
    pub async fn alter(
        self: &Arc<Self>,
        target: &Target<'_>,
        original: &Original,
        change: &Change,
        fence: &Fence,
    ) -> Result<Effect, Failure> {
        let writer = Writer { database: self, target, fence, lock: None }.locked().await?;
        let alterer = Alterer { writer, original };
        match change {
            Change::Define(definition) => alterer.define(definition).await,
            Change::Prune(pruning) => alterer.prune(pruning).await,
            Change::Drop => alterer.drop().await,
        }
    }
}

impl Alterer<'_> {
    /// Takes every step that the server accepts, and reports the first that it refuses.
    async fn define(&self, definition: &Definition) -> Result<Effect, Failure> {
        let mut steps = self.steps(definition).await?;
        let creates = matches!(steps[..], [Step::Create(_), ..]);
        if creates {
            // Another origin may create the collection at the same time.
            let created = self.take(&steps[0]).await;
            self.writer.expect_new_documents();
            steps = self.steps(definition).await?;
            if let (Err(failure), Some(step @ Step::Create(_))) = (created, steps.first()) {
                return match failure.may_blame_content() {
                    true => Ok(Effect::Rejected(self.refusal(step, failure.problem))),
                    false => Err(failure),
                };
            }
        }
        let modified = u64::from(!creates && !steps.is_empty());
        let (builds, others): (Vec<_>, _) =
            steps.into_iter().partition(|step| step.index().is_some());
        let mut refusal = self.take_each(&others).await?;
        // One command builds all the indexes in one pass. If it fails, each is tried alone.
        match self.create_indexes(builds.iter().filter_map(Step::index)).await {
            Err(failure) if is_refusal(&failure) => {
                refusal = refusal.or(self.take_each(&builds).await?)
            }
            built => built?,
        }
        let done = Effect::Updated { matched: u64::from(!creates), modified, upserted: creates };
        Ok(refusal.map_or(done, Effect::Rejected))
    }

    async fn steps(&self, definition: &Definition) -> Result<Vec<Step>, Failure> {
        let Writer { database, target, .. } = self.writer;
        database.steps_to(target, self.original, definition).await
    }

    async fn take_each(&self, steps: &[Step]) -> Result<Option<Problem>, Failure> {
        let mut refusal = None;
        for step in steps {
            match self.take(step).await {
                Err(failure) if is_refusal(&failure) => {
                    refusal.get_or_insert_with(|| self.refusal(step, failure.problem));
                }
                taken => taken?,
            }
        }
        Ok(refusal)
    }

    async fn take(&self, step: &Step) -> Result<(), Failure> {
        let name = self.writer.target.collection;
        let with = |mut command: Document, options: &Document| {
            command.extend(options.clone());
            self.writer.command(command)
        };
        match step {
            Step::Create(options) => with(doc! { "create": name }, options).await,
            Step::Modify(_, options) => with(doc! { "collMod": name }, options).await,
            Step::ReplaceView(options) => {
                self.writer.command(doc! { "drop": name }).await?;
                with(doc! { "create": name }, options).await
            }
            Step::DropIndex(index) => self.writer.drop_index(index).await,
            Step::CreateIndex(index) => self.build(index).await,
            Step::Conflict(part) => {
                let problem = problem!("definition_refused-fixed", name = name, part = part);
                Err(Failure::new(problem, Disposition::Refused))
            }
        }
    }

    async fn create_indexes(
        &self,
        indexes: impl Iterator<Item = &Document>,
    ) -> Result<(), Failure> {
        let indexes = Vec::from_iter(indexes.cloned());
        if indexes.is_empty() {
            return Ok(());
        }
        self.writer
            .command(doc! { "createIndexes": self.writer.target.collection, "indexes": indexes })
            .await
    }

    fn refusal(&self, step: &Step, cause: Problem) -> Problem {
        let part = match step {
            Step::Conflict(_) => return cause,
            Step::Create(_) => "options".into(),
            _ => step.part(),
        };
        cause.within(
            "definition_refused-server",
            vec![("name", self.writer.target.collection.into()), ("part", part)],
        )
    }

    /// A shared collection only loses this origin's documents and indexes.
    async fn drop(&self) -> Result<Effect, Failure> {
        let Writer { database, target, .. } = self.writer;
        let Some(entry) = database.entry(target.collection).await? else {
            return Ok(Effect::Deleted(0));
        };
        if self.original.origin.is_none() || entry.kind != "collection" {
            return self
                .writer
                .command(doc! { "drop": target.collection })
                .await
                .map(|()| Effect::Deleted(1));
        }
        for index in database.indexes(target.collection).await.map_err(Failure::blocked)? {
            if index.is_unique() && self.original.has_made(&index.name) {
                self.writer.drop_index(&index.name).await?;
            }
        }
        self.prune(&Pruning::default()).await
    }
}

impl Writer<'_> {
    /// An index that is gone already is no failure.
    pub(crate) async fn drop_index(&self, name: &str) -> Result<(), Failure> {
        const INDEX_NOT_FOUND: i32 = 27;
        match self.command(doc! { "dropIndexes": self.target.collection, "index": name }).await {
            Err(failure)
                if failure.problem.details().get("server_code")
                    == Some(&INDEX_NOT_FOUND.into()) =>
            {
                Ok(())
            }
            dropped => dropped,
        }
    }

    async fn command(&self, mut command: Document) -> Result<(), Failure> {
        let concern = self.concern().await?;
        let reply = self.run_long(|database| async move {
            // The driver adds no write concern to a command that it has not built.
            if let Some(concern) = concern.as_ref().or(database.write_concern()) {
                command.insert("writeConcern", bson::serialize_to_document(concern)?);
            }
            database.run_command(command).await
        });
        match reply.await?.get_document("writeConcernError") {
            Ok(error) => Err(unconfirmed(error.get_str("errmsg").unwrap_or_default())),
            Err(_) => Ok(()),
        }
    }

    /// Runs an operation that may take far longer than the connection's timeout. The driver ends it
    /// if the server stops answering its heartbeats.
    async fn run_long<T, F>(
        &self,
        operation: impl FnOnce(mongodb::Database) -> F,
    ) -> Result<T, Failure>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.check_fence()?;
        let running = self
            .database
            .attempt_within(BUILD_TIMEOUT, |database| self.fenced(operation(database)));
        let stopped = async {
            loop {
                tokio::time::sleep(POLL).await;
                if let Err(failure) = self.check_fence() {
                    return Failure::new(failure.problem, Disposition::Unknown);
                }
            }
        };
        tokio::select! {
            output = running => output?.map_err(|error| self.database.explain(&error)),
            failure = stopped => Err(failure),
        }
    }
}

/// Whether the server will not take this step, though it may take the mirror's other writes.
fn is_refusal(failure: &Failure) -> bool {
    failure.may_blame_content()
        || failure.problem.is(Code::PermissionDenied)
        || failure.is_class(ErrorClass::Unsupported)
}

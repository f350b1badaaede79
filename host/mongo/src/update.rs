//! Updates, replacements and deletes. Each has a result; those with equal keys stay in order.

mod command;
mod create;
mod displace;
mod exact;
mod lanes;
mod parents;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use bson::{Document, doc};
use eclusa_core::isolation::Isolation;
use eclusa_core::message::Effect;
use eclusa_core::server::{ErrorClass, Fault, Feature};
use eclusa_core::{Code, Result, problem};
use eclusa_guard::Statement;
use futures_util::FutureExt;
use futures_util::future::join_all;
use mongodb::Namespace;
use mongodb::action::{Action, BulkWrite};
use mongodb::error::{Error, ErrorKind, PartialBulkWriteResult};
use tokio::time::sleep;

use self::command::{effects, model};
use self::lanes::lanes;
use crate::failure::{cause, source, unconfirmed};
use crate::write::Pending;
use crate::writer::Writer;
use crate::{CopySource, Disposition, Failure, batching};

/// A batch is split into up to `BULK_LANES` parallel `bulkWrite`s, of about `BULK_LANE` or more.
const BULK_LANES: usize = 4;
const BULK_LANE: usize = 100;

/// Single commands in flight on a server without `bulkWrite`.
const LANES: usize = 8;

impl Writer<'_> {
    pub(crate) async fn update(&self, writes: Vec<Pending<'_, Statement>>) -> Result<(), Failure> {
        if writes.is_empty() {
            return Ok(());
        }
        let database = self.database;
        let sent = self.locked().await?.update_locked(writes).await;
        // A command whose connection broke may still arrive, and cannot be cancelled.
        if self.target.keeps_order && sent.as_ref().is_err_and(|failure| failure.is_unanswered) {
            sleep(database.connection.timeout).await;
        }
        sent
    }

    async fn update_locked(&self, mut writes: Vec<Pending<'_, Statement>>) -> Result<(), Failure> {
        let mostly_creates = &self.batch_sizes().mostly_creates;
        if mostly_creates.load(Relaxed) {
            self.create(&mut writes).await?;
        }
        let rest = writes.iter_mut().filter(|(_, effect)| effect.is_none());
        let rest = rest.map(|(statement, effect)| (*statement, &mut **effect));
        self.update_in_lanes(rest.collect()).await?;
        let has_created =
            |entry: &&Pending<_>| matches!(entry.1, Some(Effect::Updated { upserted: true, .. }));
        mostly_creates.store(2 * writes.iter().filter(has_created).count() > writes.len(), Relaxed);
        Ok(())
    }

    pub(crate) async fn update_in_lanes(
        &self,
        writes: Vec<Pending<'_, Statement>>,
    ) -> Result<(), Failure> {
        if writes.is_empty() {
            return Ok(());
        }
        let count = if self.database.has(Feature::BulkWrite) {
            writes.len().div_ceil(BULK_LANE).min(BULK_LANES)
        } else {
            LANES
        };
        let ordering_constraint = match count {
            1 => None,
            _ => self.ordering_constraint(&writes).await,
        };
        let lanes = lanes(writes, count, ordering_constraint).into_iter();
        worst_failure(join_all(Vec::from_iter(lanes.map(|lane| self.update_in_order(lane)))).await)
    }

    async fn update_in_order(&self, mut lane: Vec<Pending<'_, Statement>>) -> Result<(), Failure> {
        let batch_size = &self.batch_sizes().updates;
        let mut isolation = Isolation::new(0..lane.len());
        while let Some(part) = isolation.next_part(batch_size.size()) {
            self.check_fence()?;
            let writes = &mut lane[part];
            let has_bulk = self.database.has(Feature::BulkWrite);
            let fits_bulk = |(statement, _): &&Pending<_>| has_bulk && !exact::needs_raw(statement);
            let count = writes.iter().take_while(fits_bulk).count();
            if count == 0 {
                self.update_one(&mut writes[0]).await?;
                isolation.succeeded(1);
                continue;
            }
            let writes = &mut writes[..count];
            let outcome = batching::measure(batch_size, count, self.update_in_bulk(writes)).await;
            let mut done = writes.iter().take_while(|(_, effect)| effect.is_some()).count();
            match outcome {
                // The next statement may be the cause. Sending it alone shows whether it is.
                Err(failure)
                    if failure.may_blame_content() && self.database.has(Feature::BulkWrite) =>
                {
                    self.check_fence()?;
                    self.update_one(&mut writes[done]).await?;
                    done += 1;
                }
                outcome => outcome?,
            }
            // The server stops at an error, so the rest is then sent in smaller parts.
            if done < count { isolation.failed(done) } else { isolation.succeeded(done) }
        }
        Ok(())
    }

    async fn update_in_bulk(&self, writes: &mut [Pending<'_, Statement>]) -> Result<(), Failure> {
        let namespace = Namespace::new(&self.database.connection.database, self.target.collection);
        let statements: Vec<_> = writes.iter().map(|(statement, _)| (*statement).clone()).collect();
        let concern = self.concern().await?;
        let comparison = self.database.comparison().await?;
        let session_id = Arc::new(OnceLock::new());
        let started = session_id.clone();
        let bypass = self.bypass();
        // The driver needs parsed documents, which each lane builds in its own task.
        let sent = self.database.attempt(|database| {
            self.fenced(async move {
                let models =
                    statements.iter().map(|statement| model(statement, comparison, &namespace));
                let models: Vec<_> = models.collect::<Result<_, Error>>()?;
                let client = database.client();
                let mut session = client.start_session().causal_consistency(false).await?;
                started.get_or_init(|| session.id().clone());
                let bulk = client.bulk_write(models).optional(concern, BulkWrite::write_concern);
                let bulk = bulk.optional(bypass, BulkWrite::bypass_document_validation);
                bulk.session(&mut session).verbose_results().await
            })
        });
        let sent = sent.await;
        if let Some(session) = session_id.get().filter(|_| sent.is_err() && writes.len() > 1) {
            self.interrupt(session).await;
        }

        let (mut results, errors, cause) = match sent? {
            Ok(results) => (effects(&results), Default::default(), None),
            Err(error) if self.lacks_bulk_write(&error) => {
                self.database.server.lock().mark_unsupported(Feature::BulkWrite);
                return Ok(());
            }
            // The driver cannot decode this reply if it quotes a duplicate key that is not UTF-8,
            // as a collation's sort key may be. It can decode the reply to a single statement.
            Err(error)
                if matches!(*error.kind, ErrorKind::InvalidResponse { .. })
                    && writes.iter().all(|(statement, _)| is_repeatable(statement)) =>
            {
                let problem = self.database.explain(&error).problem;
                return Err(Failure::new(problem, Disposition::Unexplained));
            }
            Err(error) => {
                let ErrorKind::BulkWrite(failed) = &*error.kind else {
                    return Err(self.database.explain(&error));
                };
                if let Some(error) = failed.write_concern_errors.first() {
                    return Err(unconfirmed(&error.message));
                }
                let results = match &failed.partial_result {
                    Some(PartialBulkWriteResult::Verbose(partial)) => effects(partial),
                    _ => Default::default(),
                };
                let cause = self.database.explain(source(&error).unwrap_or(&error));
                (results, failed.write_errors.clone(), Some(cause))
            }
        };
        // A database mirror asks its source about any refusal, since an index may be the cause.
        let is_of_database = self.target.source.and_then(CopySource::of_database).is_some();
        for (at, (statement, effect)) in writes.iter_mut().enumerate() {
            if let Some(error) = errors.get(&at) {
                let failure =
                    self.database.explain_write(error.code, &error.message, error.details.as_ref());
                if failure.is_class(ErrorClass::NeedsSeparateCommand)
                    || needs_parents(statement, &failure)
                    || statement.displaces()
                        && (failure.problem.is(Code::DuplicateKey) || is_of_database)
                {
                    return Err(failure);
                }
                **effect = Some(rejection(failure)?);
                return Ok(());
            }
            let Some(result) = results.remove(&at) else {
                return Err(cause.unwrap_or_else(|| unconfirmed("the reply left a statement out")));
            };
            **effect = Some(result);
        }
        Ok(())
    }

    async fn update_one(
        &self,
        (statement, effect): &mut Pending<'_, Statement>,
    ) -> Result<(), Failure> {
        // Without the boxes, the futures of all callers would nest too deeply for the compiler.
        **effect = Some(match statement.displaces() {
            true => self.replace_displacing(statement).boxed().await?,
            false => self.send_one(statement).boxed().await.or_else(rejection)?,
        });
        Ok(())
    }

    async fn send_one(&self, statement: &Statement) -> Result<Effect, Failure> {
        let sent = match exact::needs_raw(statement) {
            true => self.replace_raw(statement).await,
            false => self.send_decoded(statement).await,
        };
        sent.map_err(|failure| {
            // On a service that takes no pipeline, one such document must not stop all the others.
            match failure.is_class(ErrorClass::Unsupported) && exact::needs_literal(statement) {
                true => Failure { disposition: Disposition::Refused, ..failure },
                false => failure,
            }
        })
    }

    async fn send_decoded(&self, statement: &Statement) -> Result<Effect, Failure> {
        let concern = self.concern().await?;
        let comparison = self.database.comparison().await?;
        let send = |with_parents: bool| {
            let statement = statement.clone();
            let (concern, bypass) = (concern.clone(), self.bypass());
            self.database.run(move |database| {
                let collection = self.collection(&database, concern);
                self.fenced(async move {
                    match with_parents {
                        true => parents::send(&statement, comparison, &collection).await,
                        false => command::send(&statement, comparison, &collection, bypass).await,
                    }
                })
            })
        };
        match send(false).await {
            Err(failure) if needs_parents(statement, &failure) => match send(true).await {
                Ok(Effect::Updated { matched: 0, .. }) => Err(failure),
                // Some services do not accept a pipeline in an update.
                Err(other) if other.is_class(ErrorClass::Unsupported) => Err(failure),
                sent => sent,
            },
            sent => sent,
        }
    }

    /// Kills a command that has timed out, which would otherwise hold the lock until all its
    /// statements end. If the kill fails, the command still ends by itself.
    async fn interrupt(&self, session: &Document) {
        if self.database.has(Feature::KillSessions) {
            self.database.admin_command(doc! { "killSessions": [session] }).await.ok();
        }
    }

    /// True for a server before 8.0, or one with an older feature compatibility version.
    fn lacks_bulk_write(&self, error: &Error) -> bool {
        matches!(*error.kind, ErrorKind::IncompatibleServer { .. })
            || self.database.explain(error).is_class(ErrorClass::Unsupported)
    }
}

/// The failure, among those of the lanes, that leaves the most in doubt.
fn worst_failure(lanes: Vec<Result<(), Failure>>) -> Result<(), Failure> {
    let stalls = lanes.into_iter().filter_map(Result::err);
    let doubt = |&Failure { disposition, is_unanswered, .. }: &Failure| {
        (disposition.is_in_doubt(), disposition == Disposition::Unknown, is_unanswered)
    };
    stalls.max_by_key(doubt).map_or(Ok(()), Err)
}

/// Whether sending the statement again after later ones, and then those again, ends the same way.
fn is_repeatable(statement: &Statement) -> bool {
    statement.deletes() && !statement.must_match()
}

fn needs_parents(statement: &Statement, failure: &Failure) -> bool {
    failure.is_class(ErrorClass::Faulty(Fault::PathBlocked)) && parents::can_send(statement)
}

fn rejection(failure: Failure) -> Result<Effect, Failure> {
    match (failure.disposition, failure.problem.kind()) {
        // The hint for an insert, to upsert instead, would not help here.
        (Disposition::Refused, Code::DuplicateKey) => {
            let problem = problem!("duplicate_key-update", cause = cause(&failure.problem));
            let code = failure.problem.details().get("server_code").cloned();
            Ok(Effect::Rejected(problem.with("server_code", code)))
        }
        (Disposition::Refused, _) => Ok(Effect::Rejected(failure.problem)),
        _ => Err(failure),
    }
}

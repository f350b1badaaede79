use std::io::Read;

use eclusa_core::cores::block_if_large;
use eclusa_core::message::{Lines, MessageId};
use eclusa_core::{JobName, Problem, Result, Role, problem};
use eclusa_engine::deliver::{Delivered, Direct, Observer, Report};
use eclusa_engine::transform::expect_valid;
use eclusa_input::{Format, parse_all};
use eclusa_store::{Request, Span};

use crate::Runtime;

/// A builder for the direct delivery of many messages. See [`Runtime::deliver`].
#[must_use]
pub struct Deliver<'a> {
    runtime: &'a Runtime,
    job: &'a str,
    format: Format,
    dry_run: bool,
    observer: Option<Observer<'a>>,
}

/// The input of [`Runtime::send`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Payloads<'a> {
    /// One message: a JSON value.
    Json(&'a str),
    /// One message: text.
    Text(&'a str),
    /// A message for each JSON value, as in JSON Lines. If one is invalid, all are refused.
    JsonLines(&'a str),
    /// Like `JsonLines`, but with a message for each item of an array.
    Array(&'a str),
}

impl Runtime {
    /// Prepares to write messages with the delivery `application/job`, bypassing the outbox.
    pub fn deliver<'a>(&'a self, job: &'a str) -> Deliver<'a> {
        Deliver { runtime: self, job, format: Format::Json, dry_run: false, observer: None }
    }

    /// Fails with `outbox_full` if the delivery's outbox would refuse this many bytes now. A caller
    /// can check this before it receives a large payload.
    pub async fn check_capacity(&self, delivery: &str, bytes: u64) -> Result<()> {
        let queue = self.host.queue(Role::Delivery, &delivery.parse()?).await?;
        self.host.store.outbox.check_capacity(vec![queue], bytes, self.host.outbox.quota).await
    }

    /// Puts messages in the outbox for a delivery, and returns their ids once they are durable.
    /// [`serve`](Self::serve) delivers them, in this process or another.
    ///
    /// One call takes up to 1,000,000 messages. For 24 hours, the same payloads with the same
    /// `idempotency_key` return the same ids and add no messages.
    ///
    /// Fails with `payload_invalid` if a payload cannot be parsed, `limit_exceeded` if messages are
    /// too large or too many, `schema_violated` if one breaks the job's schema, `outbox_full` if they
    /// do not fit, or `idempotency_key_reused` if the key was used with other payloads.
    pub async fn send(
        &self,
        job: &str,
        payloads: Payloads<'_>,
        idempotency_key: Option<&str>,
    ) -> Result<Vec<MessageId>> {
        let job: JobName = job.parse()?;
        let application = self.host.application(&job.application).await?;
        let queue = application.queue(Role::Delivery, &job)?;
        let lines = payloads.split(application.config.limits.message)?;
        let config = application.job(Role::Delivery, &job)?;
        if let Some(schema) = self.host.schema(&application, config).await? {
            Box::pin(expect_valid(&schema, &lines)).await?;
        }
        let mut queues = vec![queue.clone()];
        queues.extend(
            self.host.with_copies(&config.host.copy_to).await?.into_iter().map(|(_, queue)| queue),
        );
        let digest = || idempotency_key.map(|key| Request::new(&queue, key, lines.as_str()));
        let request = block_if_large(lines.as_str().len(), digest);
        let spans = self.intake.send(&self.host, queues, lines, request).await?;
        Ok(spans.into_iter().flat_map(Span::ids).collect())
    }

    /// Returns a warning for each job that has stalled, and one if any message has died.
    async fn deliver_copies(&self, name: &JobName) -> Result<Vec<Problem>> {
        let application = self.host.application(&name.application).await?;
        let copies = self.host.routes(application.job(Role::Delivery, name)?).await?;
        let copied = self.deliver_pending(&copies).await?;
        let replied =
            Box::pin(self.deliver_replies(&[copies, vec![name.clone()]].concat())).await?;
        Ok([copied, replied].concat())
    }
}

impl Payloads<'_> {
    pub(crate) fn split(self, limit: usize) -> Result<Lines> {
        let (Self::Json(text) | Self::Text(text) | Self::JsonLines(text) | Self::Array(text)) =
            self;
        block_if_large(text.len(), || self.parse(limit))
    }

    fn parse(self, limit: usize) -> Result<Lines> {
        match self {
            Self::Text(text) if text.len() > limit => {
                Err(problem!("limit_exceeded-message", bytes = limit))
            }
            Self::Text(text) => Ok(Lines::new(format!("{}\n", serde_json::Value::from(text)))),
            Self::JsonLines(text) => parse_all(text.as_bytes(), Format::Json, limit),
            Self::Array(text) => parse_all(text.as_bytes(), Format::Items, limit),
            Self::Json(text) => match parse_all(text.as_bytes(), Format::Json, limit)? {
                lines if lines.len() == 1 => Ok(lines),
                lines => Err(problem!("payload_invalid-count", count = lines.len())),
            },
        }
    }
}

impl<'a> Deliver<'a> {
    /// Reads each line as a text message, instead of reading JSON values.
    pub fn text(self, is_text: bool) -> Self {
        self.read_as(Format::Text, is_text)
    }

    /// Reads each item of an array as a message. A delivery that accepts only objects always does
    /// this. For a template or a transformer, a whole array can be one message.
    pub fn array(self, is_array: bool) -> Self {
        self.read_as(Format::Items, is_array)
    }

    fn read_as(self, format: Format, is_wanted: bool) -> Self {
        match is_wanted {
            true => Self { format, ..self },
            false if self.format == format => Self { format: Format::Json, ..self },
            false => self,
        }
    }

    /// Reports what would be written, and writes nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Sets a callback that receives the outcome of each message, in input order.
    pub fn on_report(self, observer: impl FnMut(Report) + Send + 'a) -> Self {
        Self { observer: Some(Box::new(observer)), ..self }
    }

    /// Delivers JSON Lines or pretty-printed JSON, in UTF-8 or, with a byte-order mark, UTF-16. A
    /// failed message does not stop the others. An early stop is in [`Delivered::stopped`]. The jobs in
    /// `host.copy_to` and `reply_to` then deliver their messages, and what goes wrong there is a warning.
    ///
    /// Fails with `job_disabled` if the delivery is paused, or as [`Runtime::flush`] does if an
    /// ordered delivery cannot first write its pending messages.
    pub async fn read_from(self, input: impl Read + Send + 'static) -> Result<Delivered> {
        let Self { runtime, job, format, dry_run, observer } = self;
        let (host, name) = (&runtime.host, job.parse::<JobName>()?);
        let direct = Direct { host, name: name.clone(), format, dry_run, observer };
        let mut delivered = direct.run(input).await?;
        if !dry_run && delivered.stopped.is_none() {
            delivered
                .warnings
                .extend(runtime.deliver_copies(&name).await.unwrap_or_else(|why| vec![why]));
        }
        Ok(delivered)
    }
}

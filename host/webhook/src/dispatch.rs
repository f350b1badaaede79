//! Schedules requests, and decides whether a refusal is the fault of the payload or the receiver.
//!
//! A receiver with the wrong secret refuses everything, with the same status as for a bad payload.
//! So a refused post is only a *suspect*. It is rejected if it is refused again after the receiver has
//! accepted a later request.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use eclusa_core::message::{Effect, Lines};
use eclusa_core::{Fence, Problem, problem};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;

use crate::Post;
use crate::answer::{Answer, Refusal, Reply};

/// A round ends at `SUSPECTS` suspects for each attempt so far, up to `MAX_SUSPECTS`.
const SUSPECTS: usize = 8;
const MAX_SUSPECTS: usize = 100;

/// A round that may stop early does so once its replies take this many bytes.
const REPLY_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub struct Round<'a> {
    /// The number of attempts, including this one.
    pub attempts: u32,
    /// Whether the receiver accepted the message before this batch.
    pub follows_success: bool,
    /// If another round will follow: the time after which this round may stop early.
    pub yield_at: Option<Instant>,
    pub fence: &'a Fence,
}

#[derive(Default)]
pub struct Dispatched {
    /// One for each post; `None` for a post that is left to another round.
    pub effects: Vec<Option<Effect>>,
    pub stall: Option<Problem>,
    /// The time from the receiver's `Retry-After`.
    pub resume_at: Option<Timestamp>,
    /// Whether the receiver has answered for every post, so that none is in doubt.
    pub is_answered: bool,
    /// Whether the receiver refuses only the last few messages.
    pub has_suspect: bool,
    /// A message for each post that has an effect, if the webhook has `reply_to`.
    pub replies: Lines,
}

pub(crate) struct Dispatch<'a> {
    posts: &'a [Post],
    round: Round<'a>,
    unsent: VecDeque<Request>,
    /// Requests are numbered from 1. These are the last one sent and the last one accepted.
    sent: usize,
    accepted: usize,
    suspects: Vec<Suspect>,
    done: Dispatched,
}

struct Request {
    posts: Range<usize>,
    /// If this request is refused, its post is rejected.
    is_last_try: bool,
}

struct Suspect {
    post: usize,
    /// The number of the request that was refused.
    number: usize,
    refusal: Refusal,
}

impl<'a> Dispatch<'a> {
    pub(crate) fn new(posts: &'a [Post], batch: Option<usize>, round: Round<'a>) -> Self {
        let ranges = match batch {
            Some(limit) => batches(posts, limit),
            None => (0..posts.len()).map(|at| at..at + 1).collect(),
        };
        Self {
            posts,
            round,
            unsent: ranges.into_iter().map(Request::of).collect(),
            sent: 0,
            accepted: 0,
            suspects: Vec::new(),
            done: Dispatched { effects: vec![None; posts.len()], ..Dispatched::default() },
        }
    }

    pub(crate) async fn run<F: Future<Output = Answer>>(
        mut self,
        concurrency: usize,
        send: impl Fn(&'a [Post]) -> F,
    ) -> Dispatched {
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < concurrency
                && let Some(request) = self.next()
            {
                let number = self.sent;
                let answer = send(&self.posts[request.posts.clone()]);
                running.push(async move { (request, number, answer.await) });
            }
            let Some((request, number, answer)) = running.next().await else {
                return self.end();
            };
            self.record(request, number, answer);
            self.resolve_suspects();
        }
    }

    fn next(&mut self) -> Option<Request> {
        let Request { posts: Range { start: first, .. }, is_last_try } = *self.unsent.front()?;
        let max_suspects = MAX_SUSPECTS.min(SUSPECTS * self.round.attempts.max(1) as usize);
        let is_full = self.done.replies.as_str().len() > REPLY_BYTES;
        let is_late = self.round.yield_at.is_some_and(|at| is_full || at < Instant::now());
        // Stop only between messages: the next round restarts a message, and might never finish.
        let is_between = first > 0 && self.posts[first - 1].message != self.posts[first].message;
        if self.done.stall.is_some()
            || self.suspects.len() >= max_suspects
            || is_late && is_between && !is_last_try && self.suspects.is_empty()
        {
            return None;
        }
        if let Err(stopped) = self.round.fence.check_may_send() {
            self.done.stall = Some(stopped);
            return None;
        }
        self.sent += 1;
        self.unsent.pop_front()
    }

    fn record(&mut self, Request { posts, is_last_try }: Request, number: usize, answer: Answer) {
        match answer {
            Answer::Accepted(reply) => {
                self.accepted = self.accepted.max(number);
                self.settle(posts, Effect::Sent, reply.as_ref());
            }
            Answer::Refused(_) if posts.len() > 1 => {
                let middle = posts.start + posts.len() / 2;
                self.unsent.push_front(Request::of(middle..posts.end));
                self.unsent.push_front(Request::of(posts.start..middle));
            }
            Answer::Refused(refusal) if is_last_try || refusal.is_final => {
                self.reject(posts.start, &refusal)
            }
            Answer::Refused(refusal) => {
                self.suspects.push(Suspect { post: posts.start, number, refusal })
            }
            Answer::Failed { problem, resume_at } => {
                self.done.stall.get_or_insert(problem);
                self.done.resume_at = self.done.resume_at.max(resume_at);
            }
        }
    }

    /// Retries each suspect that was sent before an accepted request. The receiver may have been
    /// failing, and have recovered between the two.
    fn resolve_suspects(&mut self) {
        let overtaken = self.suspects.extract_if(.., |suspect| suspect.number < self.accepted);
        for Suspect { post, .. } in Vec::from_iter(overtaken).into_iter().rev() {
            self.unsent.push_front(Request { posts: post..post + 1, is_last_try: true });
        }
    }

    fn reject(&mut self, post: usize, refusal: &Refusal) {
        let Refusal { status, quote, .. } = refusal;
        let problem = problem!("webhook_refused-message", status = status, reply = quote);
        let effect = Effect::Rejected(problem.with("status", *status));
        self.settle(post..post + 1, effect, refusal.reply.as_ref());
    }

    fn settle(&mut self, posts: Range<usize>, effect: Effect, reply: Option<&Reply>) {
        if let Some(reply) = reply {
            for post in &self.posts[posts.clone()] {
                self.done.replies.push(&reply.message(&post.payload));
            }
        }
        self.done.effects[posts].fill(Some(effect));
    }

    fn end(mut self) -> Dispatched {
        self.done.is_answered = self.unsent.is_empty() && self.done.stall.is_none();
        let suspects = std::mem::take(&mut self.suspects);
        let Some(Suspect { post, refusal, .. }) = suspects.iter().min_by_key(|it| it.post) else {
            return self.done;
        };
        let are_last = self.done.is_answered && suspects.len() < SUSPECTS;
        let follows_success = self.accepted > 0 || self.round.follows_success;
        if are_last && suspects.len() == 1 && follows_success && refusal.blames_content() {
            self.reject(*post, refusal);
        } else if self.done.stall.is_none() && !self.may_yield() {
            let entry = match suspects.len() {
                _ if !are_last => "webhook_refused-all",
                1 => "webhook_refused-alone",
                _ => "webhook_refused-last",
            };
            let Refusal { status, quote, .. } = refusal;
            let stall = problem!(entry, status = status, reply = quote, count = suspects.len());
            self.done.stall = Some(stall.with("status", *status));
            self.done.has_suspect = are_last;
        }
        self.done
    }

    /// If a message is finished, the next round reaches further, and a later post may be accepted.
    fn may_yield(&self) -> bool {
        let mut effects = self.done.effects.iter();
        let is_done = |message: &[Post]| {
            effects.by_ref().take(message.len()).flatten().count() == message.len()
        };
        self.round.yield_at.is_some() && messages(self.posts).any(is_done)
    }
}

impl Request {
    fn of(posts: Range<usize>) -> Self {
        Self { posts, is_last_try: false }
    }
}

fn messages(posts: &[Post]) -> impl Iterator<Item = &[Post]> {
    posts.chunk_by(|a, b| a.message == b.message)
}

/// A batch holds whole messages, and its end depends only on them. So the batches that remain after
/// an attempt are split the same way in the next attempt, and keep their ids.
fn batches(posts: &[Post], limit: usize) -> Vec<Range<usize>> {
    let mut batches = Vec::<Range<usize>>::new();
    let mut count = 0;
    let mut bytes = 0;
    for message in messages(posts) {
        match batches.last_mut() {
            Some(open) if count < limit && bytes < Lines::BATCH_BYTES => open.end += message.len(),
            last => {
                let start = last.map_or(0, |full| full.end);
                batches.push(start..start + message.len());
                count = 0;
                bytes = 0;
            }
        }
        count += 1;
        bytes += message.iter().map(|post| post.payload.len()).sum::<usize>();
    }
    batches
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use eclusa_core::message::MessageId;
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;

    /// Dispatches to a mock receiver that refuses the bad messages, and every request whose number
    /// is in `broken`. Also returns the accepted messages, in order.
    fn dispatch(
        are_bad: &[bool],
        batch: Option<usize>,
        attempts: u32,
        broken: Range<usize>,
    ) -> (Dispatched, Vec<usize>) {
        let series = MessageId::series();
        let post =
            |(at, is_bad): (usize, &bool)| Post::whole(series.nth(at), 0, &is_bad.to_string());
        let posts = Vec::from_iter(are_bad.iter().enumerate().map(post));
        let accepted = RefCell::new(Vec::new());
        let mut numbers = 0..;
        let next_number = RefCell::new(|| numbers.next().unwrap());
        let receive = async |posts: &[Post]| {
            let is_broken = broken.contains(&next_number.borrow_mut()());
            if is_broken || posts.iter().any(|post| post.payload == "true") {
                return Answer::Refused(Refusal { status: 400, ..Refusal::default() });
            }
            accepted.borrow_mut().extend(posts.iter().map(|post| post.id.split().1));
            Answer::Accepted(None)
        };
        let round = Round { attempts, follows_success: true, yield_at: None, fence: &Fence::NONE };
        let done = Dispatch::new(&posts, batch, round).run(1, receive).now_or_never().unwrap();
        (done, accepted.take())
    }

    fn dead(done: &Dispatched) -> Vec<bool> {
        done.effects.iter().map(|effect| matches!(effect, Some(Effect::Rejected(_)))).collect()
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(1000))]

        #[test]
        fn exactly_the_bad_die_and_the_rest_go_in_order(
            mut are_bad in prop::collection::vec(prop::bool::weighted(0.2), 0..40),
            batch in prop::option::of(1..12_usize),
            attempts in 1..4_u32,
        ) {
            are_bad.push(false);
            prop_assume!(!are_bad.windows(SUSPECTS).any(|run| run.iter().all(|is_bad| *is_bad)));
            let (done, accepted) = dispatch(&are_bad, batch, attempts, 0..0);
            prop_assert_eq!(accepted, Vec::from_iter((0..are_bad.len()).filter(|at| !are_bad[*at])));
            prop_assert_eq!((dead(&done), done.stall), (are_bad, None));
        }

        #[test]
        fn a_receiver_that_begins_to_refuse_everything_kills_none(
            count in 1..300_usize,
            batch in prop::option::of(1..50_usize),
            attempts in 1..20_u32,
            from in 0..5_usize,
        ) {
            let (done, accepted) = dispatch(&vec![false; count], batch, attempts, from..usize::MAX);
            prop_assert_eq!(dead(&done), vec![false; count]);
            prop_assert_eq!(done.stall.is_some(), accepted.len() < count);
        }

        #[test]
        fn a_receiver_that_recovers_kills_none(
            batch in prop::option::of(1..9_usize),
            attempts in 1..3_u32,
            refusals in 0..SUSPECTS,
        ) {
            let (done, mut accepted) = dispatch(&[false; 20], batch, attempts, 0..refusals);
            accepted.sort();
            prop_assert_eq!((accepted, done.stall), (Vec::from_iter(0..20), None));
        }
    }
}

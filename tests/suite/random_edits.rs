//! Random changes to an application under traffic. Each document must arrive once, unless a plan or
//! a deletion has said otherwise.
//!
//! A seed fixes the steps, but not their timing. `ECLUSA_SEED` chooses another seed, and
//! `ECLUSA_ROUNDS` a longer run. A failure shows the seed and the steps.

mod model;
mod operator;
mod traffic;

use std::cell::RefCell;
use std::time::Duration;

use fastrand::Rng;
use tokio_util::sync::CancellationToken;

use self::model::Model;
use self::operator::{Operator, Step};
use crate::fixture::{Plant, on_both_stores};

on_both_stores!(each_document_arrives_once_unless_the_plan_said_otherwise);

async fn each_document_arrives_once_unless_the_plan_said_otherwise(plant: Plant) {
    let seed = setting("ECLUSA_SEED", 3);
    println!("ECLUSA_SEED={seed}");
    let mut random = Rng::with_seed(seed);
    let mut steps = Step::ROUND.repeat(setting("ECLUSA_ROUNDS", 3) as usize);
    random.shuffle(&mut steps);

    let model = RefCell::new(Model::new());
    let mut operator = Operator { plant: &plant, model: &model, random: random.fork() };
    operator.start().await;
    let _serving = plant.serve();
    let stop = CancellationToken::new();
    let changes = async {
        for step in steps {
            model.borrow_mut().steps += 1;
            tokio::time::sleep(Duration::from_millis(random.u64(..150))).await;
            operator.take(step).await;
        }
        operator.finish().await;
        stop.cancel();
    };
    tokio::join!(Box::pin(changes), Box::pin(traffic::make(&plant, &model, &stop)));
    traffic::check(&plant, &model.into_inner()).await;
}

pub(crate) fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect("it is a number"))
}

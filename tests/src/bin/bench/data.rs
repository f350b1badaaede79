//! The documents.

use std::ops::Range;

use anyhow::Result;
use bson::oid::ObjectId;
use bson::{DateTime, Decimal128, Document, RawDocumentBuf, doc};
use mongodb::{Collection, IndexModel};

use crate::Bench;

pub(crate) struct Shape {
    /// Also that of its collection.
    pub(crate) name: &'static str,
    pub(crate) count: usize,
    /// Nested samples, and sentences of text, in each document.
    samples: usize,
    sentences: usize,
}

pub(crate) const SMALL: Shape = Shape { name: "small", count: 300_000, samples: 0, sentences: 1 };
pub(crate) const NESTED: Shape = Shape { name: "nested", count: 30_000, samples: 20, sentences: 1 };
pub(crate) const LARGE: Shape = Shape { name: "large", count: 100, samples: 5000, sentences: 9000 };
pub(crate) const WEEK: Shape = Shape { name: "week", count: 5_000_000, ..SMALL };
pub(crate) const MANY: Shape = Shape { name: "many", count: 3_000_000, ..SMALL };

impl Shape {
    pub(crate) const fn fewer(self, name: &'static str, count: usize) -> Self {
        Self { name, count, ..self }
    }

    /// The goals are for small documents. The others must only beat their peers.
    pub(crate) fn goal(&self, for_small: f64) -> Option<f64> {
        if self.name == SMALL.name { Some(for_small) } else { (for_small > 1.0).then_some(1.0) }
    }

    pub(crate) fn document(&self, n: usize) -> Document {
        let counters: Document =
            (0..8).map(|k| (format!("c{k}"), ((n * (k + 3) % 9973) as i32).into())).collect();
        let mut id = [0; 12];
        id[4..].copy_from_slice(&(n as u64).to_be_bytes());
        let mut document = doc! {
            "_id": ObjectId::from_bytes(id),
            "tag": format!("TT{:04}", n % 5000),
            "note": "Leitura da \"linha 1\", pressão dentro da faixa esperada. ".repeat(self.sentences),
            "at": DateTime::from_millis(1_772_352_000_000 + n as i64 * 10),
            "value": (n % 100_000) as f64 / 7.0,
            "n": n as i64 + 5_000_000_000,
            "cost": format!("{}.{:02}", n % 1000, n % 97).parse::<Decimal128>().unwrap(),
            "good": !n.is_multiple_of(3),
            "counters": counters,
        };
        let sample = |k| {
            doc! {
                "k": k as i32,
                "value": (n + k) as f64 / 8.0,
                "quality": { "code": "good", "flags": [1, 2] },
            }
        };
        if self.samples > 0 {
            document.insert("samples", (0..self.samples).map(sample).collect::<Vec<_>>());
        }
        document
    }

    pub(crate) fn raw(&self, n: usize) -> RawDocumentBuf {
        RawDocumentBuf::try_from(&self.document(n)).unwrap()
    }

    /// Documents in one command, as Eclusa sends them.
    pub(crate) fn batch(&self) -> usize {
        ((1 << 20) / self.raw(0).as_bytes().len()).clamp(1, 1000)
    }

    /// Stores the documents of these numbers.
    pub(crate) async fn insert(&self, bench: &Bench, numbers: Range<usize>) -> Result<()> {
        self.insert_into(&bench.database.collection(self.name), numbers).await
    }

    /// As [`insert`](Self::insert), in a collection of the caller's.
    pub(crate) async fn insert_into(
        &self,
        collection: &Collection<RawDocumentBuf>,
        numbers: Range<usize>,
    ) -> Result<()> {
        let batch = self.batch();
        for first in numbers.clone().step_by(batch) {
            collection
                .insert_many((first..numbers.end.min(first + batch)).map(|n| self.raw(n)))
                .await?;
        }
        Ok(())
    }

    /// Fills the collection, unless it is full.
    pub(crate) async fn seed(&self, bench: &Bench) -> Result<()> {
        if bench.count(self.name).await? > 0 {
            return Ok(());
        }
        self.insert(bench, 0..self.count).await?;
        bench
            .database
            .collection::<Document>(self.name)
            .create_index(IndexModel::builder().keys(doc! { "at": 1, "_id": 1 }).build())
            .await?;
        bench.server.administer(doc! { "fsync": 1 }).await?;
        Ok(())
    }
}

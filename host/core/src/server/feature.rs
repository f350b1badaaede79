//! The features that each kind of server lacks, according to its vendor's documentation.

use super::{Product, Server, Topology};
use crate::{Problem, problem};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    BulkWrite,
    ChangeStreams,
    /// `explain` reports a collection's default collation.
    Collations,
    /// A change stream reports deletes.
    DeleteEvents,
    DiskUse,
    /// A change stream accepts custom stages, and its events have a type and a time.
    EventPipelines,
    /// An update's filter can compare whole documents, by `$expr`.
    ExpressionFilters,
    /// A write can wait until it is on the disk.
    Journal,
    /// The command `killSessions`, on the user's own sessions.
    KillSessions,
    MajorityReads,
    /// A change stream can give the former document.
    PreImages,
    /// `connectionStatus`, and a list of only the collections that the user may see.
    Privileges,
    /// A change stream reports new collections, and changes to indexes and options.
    SchemaEvents,
    /// A write is as durable as its concern says, rather than as the service decides.
    WriteConcerns,
}

/// The features that guests can see, with their names in the WIT package.
const NAMED: [(&str, Feature); 5] = [
    ("change-streams", Feature::ChangeStreams),
    ("delete-events", Feature::DeleteEvents),
    ("event-pipelines", Feature::EventPipelines),
    ("pre-images", Feature::PreImages),
    ("schema-events", Feature::SchemaEvents),
];

/// MongoDB features that other products lack, or have only in another form.
const MONGODB_ONLY: &[Feature] = &[
    Feature::BulkWrite,
    Feature::Collations,
    Feature::DiskUse,
    Feature::ExpressionFilters,
    Feature::KillSessions,
    Feature::MajorityReads,
    Feature::PreImages,
    Feature::Privileges,
    Feature::SchemaEvents,
    Feature::WriteConcerns,
];

/// The wire version of MongoDB 6.0.
const MONGODB_6: i32 = 17;

/// Unsupported stages, operators and variables, besides those that the guard always refuses.
const NOT_IN_COSMOS: &str = "$bitsAllClear $bitsAllSet $bitsAnyClear $bitsAnySet $box $bucket \
    $bucketAuto $center $centerSphere $graphLookup $jsonSchema $lookup.let $lookup.pipeline $meta \
    $polygon $text";
const NOT_IN_DOCUMENTDB: &str = "$$CURRENT $$REMOVE $densify $documents $fill $getField \
    $searchMeta $setField $unionWith $unsetField";

/// Some of these were added in 8.0.1 or 8.0.2, but those releases also report version 8.0.0.
const NOT_IN_DOCUMENTDB_5: &str = "$$NOW $acos $acosh $asin $asinh $atan $atan2 $atanh \
    $binarySize $bitAnd $bitNot $bitOr $bitXor $bottom $bottomN $box $bsonSize $bucket $bucketAuto \
    $center $centerSphere $cos $cosh $covariancePop $covarianceSamp $dateDiff $dateTrunc \
    $degreesToRadians $denseRank $derivative $documentNumber $encStrContains $encStrEndsWith \
    $encStrNormalizedEq $encStrStartsWith $expMovingAvg $facet $firstN $graphLookup $integral \
    $isNumber $lastN $linearFill $locf $lookup.let $maxN $median $minMaxScaler $minN $percentile \
    $polygon $radiansToDegrees $rank $rankFusion $replaceWith $round $sampleRate $score \
    $scoreFusion $set $setWindowFields $shift $sigmoid $similarityCosine $similarityDotProduct \
    $similarityEuclidean $sin $sinh $sortArray $sortByCount $stdDevPop $stdDevSamp $tan $tanh \
    $toHashedIndexKey $toUUID $top $topN $trunc $tsIncrement $tsSecond $uniqueDocs $unset \
    $vectorSearch";

/// Release 5.0.1 added these. A server's version does not tell it from 5.0.0, which is the default.
const SINCE_DOCUMENTDB_5_0_1: &str = "$dateFromParts $dateToParts $pow $rand";

impl Server {
    pub fn has(&self, feature: Feature) -> bool {
        let is_lacking = match (feature, self.product, self.topology()) {
            (Feature::ChangeStreams, Product::MongoDb, Topology::Standalone)
            | (Feature::MajorityReads, _, Topology::Standalone) => true,
            (Feature::DeleteEvents | Feature::EventPipelines, product, _) => {
                product == Product::CosmosRequestUnits
            }
            (Feature::KillSessions, Product::Atlas, _) => true,
            (Feature::PreImages | Feature::SchemaEvents, ..)
                if (1..MONGODB_6).contains(&self.wire_version) =>
            {
                true
            }
            _ => self.service.is_emulated() && MONGODB_ONLY.contains(&feature),
        };
        !is_lacking && !self.refused.contains(&feature)
    }

    pub fn mark_unsupported(&mut self, feature: Feature) {
        if self.has(feature) {
            self.refused.push(feature);
        }
    }

    /// The WIT names of the features and operators that this server is known to lack.
    pub fn lacks(&self) -> impl Iterator<Item = &'static str> {
        let operators: &[_] = match self.product {
            Product::CosmosRequestUnits => &[NOT_IN_COSMOS],
            Product::DocumentDb5 => {
                &[NOT_IN_DOCUMENTDB, NOT_IN_DOCUMENTDB_5, SINCE_DOCUMENTDB_5_0_1]
            }
            Product::DocumentDb8 => &[NOT_IN_DOCUMENTDB],
            Product::MongoDb | Product::Atlas | Product::CosmosVCore => &[],
        };
        let features = NAMED.into_iter().filter(|(_, feature)| !self.has(*feature));
        features.map(|(name, _)| name).chain(operators.iter().flat_map(|list| list.split(' ')))
    }

    /// The problems for those `needed` features and operators that this server lacks.
    pub fn objections(&self, needed: &[String]) -> Vec<Problem> {
        let lacking = self.lacks().filter(|name| needed.iter().any(|needed| needed == name));
        let (operators, features): (Vec<_>, Vec<_>) =
            lacking.partition(|name| name.starts_with('$'));
        let of_feature = |name| match name {
            "change-streams" => problem!("watch_unsupported-standalone"),
            "delete-events" => problem!("service_lacks-deletes", server = self.name()),
            "pre-images" => problem!("service_lacks-pre_images"),
            _ => problem!("service_lacks-event_pipelines", server = self.name()),
        };
        let (recent, operators): (Vec<_>, Vec<_>) = operators
            .into_iter()
            .partition(|name| SINCE_DOCUMENTDB_5_0_1.split(' ').any(|recent| recent == *name));
        let of_operators =
            [("service_lacks-operators", operators), ("service_lacks-minor", recent)]
                .into_iter()
                .filter(|(_, names)| !names.is_empty())
                .map(|(entry, names)| {
                    problem!(entry, server = self.name(), names = names.join(", "))
                });
        features.into_iter().map(of_feature).chain(of_operators).collect()
    }
}

//! What each service lacks, as read in December 2026.
//!
//! A source that starts with "assumed" means that the vendor does not list the thing as supported,
//! and says no more. Where a vendor gives no error's text, the row has that of its nearest one.

use bson::{Bson, Document, doc};

use super::Lack::{Commands, Operators, Options, Rule, Stages};
use super::{Request, Row, Vendor};

pub(crate) static ATLAS: Vendor =
    Vendor { service: "atlas", version: "8.0.0", rows: &[FREE_AND_FLEX] };

pub(crate) static COSMOS: Vendor =
    Vendor { service: "cosmos-db", version: "7.0.0", rows: &[REQUEST_UNITS] };

pub(crate) static DOCUMENTDB_5: Vendor =
    Vendor { service: "documentdb", version: "5.0.0", rows: &[DOCUMENTDB, ONLY_DOCUMENTDB_5] };

pub(crate) static DOCUMENTDB_8: Vendor =
    Vendor { service: "documentdb", version: "8.0.0", rows: &[DOCUMENTDB] };

const FREE_AND_FLEX: &[Row] = &[
    Row {
        lack: Commands(
            "killSessions killAllSessions killAllSessionsByPattern mapReduce hostInfo dataSize
            dbHash validate compact reIndex applyOps fsync setParameter replSetGetStatus
            replSetGetConfig createUser createRole",
        ),
        code: 8000,
        message: "command {} is not allowed in this Atlas tier",
        source: "Atlas manual, Unsupported Commands in Atlas",
    },
    Row {
        lack: Operators(
            "$currentOp $listSessions $listLocalSessions $planCacheStats $where $function
            $accumulator $$USER_ROLES",
        ),
        code: 8000,
        message: "{} not allowed in this atlas tier",
        source: "Atlas manual, Atlas Free Cluster Limits",
    },
    Row {
        lack: Rule(asks_for_over_300_s),
        code: 8000,
        message: "{} is not allowed or the syntax is incorrect, see the Atlas documentation for \
            more information.",
        source: "Atlas manual, Unsupported Commands in Atlas: aggregate",
    },
    Row {
        lack: Commands("bulkWrite"),
        code: 8000,
        message: "missing nsInfo",
        source: "mongodb/mongo-rust-driver, report 1260",
    },
];

const REQUEST_UNITS: &[Row] = &[
    Row {
        lack: Commands(
            "collMod renameCollection killOp serverStatus connectionStatus listCommands mapReduce
            dataSize dbHash top profile replSetGetStatus killSessions killAllSessions",
        ),
        code: 115,
        message: "Command {} not supported.",
        source: "Cosmos DB for MongoDB, feature-support-70.md",
    },
    Row {
        lack: Commands("bulkWrite getDefaultRWConcern"),
        code: 115,
        message: "Command {} not supported.",
        source: "assumed from feature-support-70.md",
    },
    Row {
        lack: Operators(
            "$bucket $bucketAuto $collStats $currentOp $graphLookup $indexStats $listSessions
            $listLocalSessions $where $text $jsonSchema $meta $bitsAllSet $bitsAnySet $bitsAllClear
            $bitsAnyClear $center $centerSphere $box $polygon",
        ),
        code: 115,
        message: "'{}' is not supported",
        source: "Cosmos DB for MongoDB, feature-support-70.md",
    },
    Row {
        lack: Rule(|request| looks_up_with(request, &["let", "pipeline"])),
        code: 115,
        message: "{} not supported",
        source: "Cosmos DB for MongoDB, feature-support-70.md: $lookup",
    },
    Row {
        lack: Options("collation allowDiskUse readConcern authorizedCollections"),
        code: 115,
        message: "'{}' is not supported",
        source: "assumed from feature-support-70.md",
    },
    Row {
        lack: Options("txnNumber"),
        code: 2,
        message: "Retryable writes are not supported. Please disable retryable writes by \
            specifying \"retrywrites=false\" in the connection string",
        source: "Cosmos DB for MongoDB, feature-support-70.md: retryable writes",
    },
    Row {
        lack: Rule(sorts_without_its_index),
        code: 2,
        message: "Error=2, Details='Response status code does not indicate success: BadRequest \
            (400); Substatus: 0; Reason: (Message: {\"Errors\":[\"{}\"]})'",
        source: "Cosmos DB for MongoDB, indexing.md and error-codes-solutions.md",
    },
    Row {
        lack: Rule(streams_in_another_form),
        code: 2,
        message: "Change stream must be followed by a match and then a project stage",
        source: "Cosmos DB for MongoDB, change-streams.md",
    },
];

const DOCUMENTDB: &[Row] = &[
    Row {
        lack: Commands("endSessions refreshSessions killAllSessionsByPattern getLastError dbHash"),
        code: 303,
        message: "Feature not supported: {}",
        source: "DocumentDB developer guide, Supported MongoDB APIs",
    },
    Row {
        lack: Commands("bulkWrite getDefaultRWConcern"),
        code: 303,
        message: "Feature not supported: {}",
        source: "assumed from Supported MongoDB APIs",
    },
    Row {
        lack: Stages(
            "$facet $graphLookup $unionWith $bucketAuto $setWindowFields $listSessions $densify
            $fill $documents $searchMeta $sortByCount",
        ),
        code: 304,
        message: "Aggregation stage not supported: '{}'",
        source: "DocumentDB developer guide, Supported MongoDB APIs, for 8.0.0",
    },
    Row {
        lack: Operators(
            "$where $function $accumulator $getField $setField $unsetField $$CURRENT $$REMOVE $round
            $trunc $isNumber $bsonSize $binarySize",
        ),
        code: 303,
        message: "Feature not supported: {}",
        source: "awslabs/amazon-documentdb-tools, compat-tool/compat.py",
    },
    Row {
        lack: Operators("$$NOW"),
        code: 303,
        message: "Feature not supported: {}",
        source: "assumed from Supported MongoDB APIs; users have seen it on 5.0.0",
    },
    Row {
        lack: Rule(streams_with_another_stage),
        code: 304,
        message: "Aggregation stage not supported: '{}'",
        source: "DocumentDB developer guide, Using change streams",
    },
    Row {
        lack: Options("allowDiskUse"),
        code: 303,
        message: "Feature not supported: {}",
        source: "DocumentDB developer guide, Functional differences",
    },
    Row {
        lack: Rule(retries_a_write),
        code: 301,
        message: "Retryable writes are not supported",
        source: "DocumentDB developer guide, Functional differences, before 8.0.2",
    },
];

const ONLY_DOCUMENTDB_5: &[Row] = &[
    Row {
        lack: Stages("$set $unset $replaceWith $bucket $vectorSearch"),
        code: 304,
        message: "Aggregation stage not supported: '{}'",
        source: "DocumentDB developer guide, Supported MongoDB APIs",
    },
    Row {
        lack: Operators("$dateTrunc $sortArray collation"),
        code: 303,
        message: "Feature not supported: {}",
        source: "DocumentDB developer guide, Supported MongoDB APIs",
    },
    Row {
        lack: Operators(
            "$sin $cos $tan $asin $acos $atan $atan2 $sinh $cosh $tanh $asinh $acosh $atanh
            $degreesToRadians $radiansToDegrees $pow $rand $sigmoid $sampleRate
            $bitAnd $bitOr $bitXor $bitNot $dateDiff $dateFromParts $dateToParts $tsSecond
            $tsIncrement $toUUID $toHashedIndexKey $top $topN $bottom $bottomN $firstN $lastN $minN
            $maxN $median $percentile $stdDevPop $stdDevSamp $covariancePop $covarianceSamp $rank
            $denseRank $documentNumber $derivative $integral $expMovingAvg $shift $locf $linearFill
            $minMaxScaler $rankFusion $score $scoreFusion $similarityCosine $similarityDotProduct
            $similarityEuclidean $encStrContains $encStrStartsWith $encStrEndsWith
            $encStrNormalizedEq $box $center $centerSphere $polygon $uniqueDocs",
        ),
        code: 303,
        message: "Feature not supported: {}",
        source: "awslabs/amazon-documentdb-tools, compat-tool/compat.py, for 5.0.0",
    },
    Row {
        lack: Rule(|request| looks_up_with(request, &["let"])),
        code: 303,
        message: "Feature not supported: {}",
        source: "DocumentDB developer guide, Functional differences: $lookup",
    },
];

fn asks_for_over_300_s(request: &Request) -> Option<String> {
    let asked = request.command.get("maxTimeMS").filter(|_| request.name == "aggregate")?;
    (asked.as_i64().or(asked.as_i32().map(i64::from))? > 300_000).then(|| "maxTimeMS".into())
}

fn sorts_without_its_index(request: &Request) -> Option<String> {
    let leading = request.stages().into_iter().find(|stage| !stage.contains_key("$match"));
    let sort = leading.and_then(|stage| stage.get("$sort")).or(request.command.get("sort"))?;
    let ways = |keys: &Document, sign: bool| {
        Vec::from_iter(
            keys.iter().map(|(path, way)| (path.clone(), way.to_string().starts_with('-') == sign)),
        )
    };
    let sort = ways(sort.as_document()?, true);
    let on_id = doc! { "_id": 1 };
    let mut indexes = request.indexes.iter().copied().chain([&on_id]);
    let is_served = indexes.any(|keys| ways(keys, true) == sort || ways(keys, false) == sort);
    let message = match sort.len() {
        1 => "The index path corresponding to the specified order-by item is excluded.",
        _ => {
            "The order by query does not have a corresponding composite index that it can be served from."
        }
    };
    (!is_served).then(|| message.into())
}

fn looks_up_with(request: &Request, options: &[&str]) -> Option<String> {
    let lookups = request.stages().into_iter().filter_map(|stage| stage.get("$lookup"));
    let mut used = lookups.filter_map(Bson::as_document).flat_map(Document::keys);
    used.find(|option| options.contains(&option.as_str())).cloned()
}

fn streams_in_another_form(request: &Request) -> Option<String> {
    let of_documents = doc! { "operationType": { "$in": ["insert", "update", "replace"] } };
    let fields = doc! { "$project": { "_id": 1, "fullDocument": 1, "ns": 1, "documentKey": 1 } };
    let is_of_types = |filter: &Document| match filter.get_array("$and").map(|all| all.split_last())
    {
        Ok(Some((last, others))) => {
            *last == Bson::from(&of_documents)
                && others.iter().all(|other| other.to_string().contains("fullDocument"))
        }
        _ => *filter == of_documents,
    };
    let fits = match request.stream()?[..] {
        [first, second] => first.get_document("$match").is_ok_and(is_of_types) && *second == fields,
        _ => false,
    };
    (!fits).then(String::new)
}

fn streams_with_another_stage(request: &Request) -> Option<String> {
    let allowed = ["$match", "$project", "$redact", "$addFields", "$replaceRoot"];
    let mut names = request.stream()?.into_iter().flat_map(Document::keys);
    names.find(|name| !allowed.contains(&name.as_str())).cloned()
}

fn retries_a_write(request: &Request) -> Option<String> {
    let has = |field| request.command.contains_key(field);
    (has("txnNumber") && !has("autocommit")).then(String::new)
}

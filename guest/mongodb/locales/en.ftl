## Saving

config_invalid-json = Not valid JSON, at line { $line }, column { $column }: { $cause }
    .hint = Write strict JSON, not shell syntax: keys, text and placeholders in straight double quotes, {"{\"$date\": \"2026-03-01\"}"} for ISODate(…) and {"{\"$oid\": \"…\"}"} for ObjectId(…).
config_invalid-typeset = The JSON has a curly quote or a non-breaking space, at line { $line }, column { $column }
    .hint = Type straight double quotes and plain spaces there; word processors replace them.
config_invalid-repeated = The key "{ $name }" appears twice in one object
    .hint = Join the two. For two conditions on one field, write both operators in one object, or use $and.
config_invalid-object = Expected a JSON object
    .hint = For example: {"{\"tag\": \"TT101\"}"}
config_invalid-wrapper = { value_invalid-wrapper }
    .hint = { value_invalid-wrapper.hint }
config_invalid-number = { value_invalid-number }
    .hint = { value_invalid-number.hint }
config_invalid-find = A find takes no pipeline
    .hint = Set operation = "aggregate", or use filter, projection and sort.
config_invalid-aggregate = An aggregate takes no { $name }
    .hint = In a pipeline, $match, $project and $sort do that work.
config_invalid-watch = A watch takes no { $name }
    .hint = It hands over each change once, as a message of its own. To choose or shape them, give it a pipeline.
config_invalid-copy = Only a watch makes a first copy
    .hint = Set operation = "watch", or remove copy_existing.
config_invalid-pre_images = Only a watch gives the former document
    .hint = Set operation = "watch", or remove pre_images.
config_invalid-open_period = open_period means nothing without period
    .hint = Add period, such as "1h", or remove open_period.
config_invalid-period_watermark = A job with period needs a watermark on one field that holds dates, ObjectIds, timestamps or ISO 8601 text. Numbers have no periods
    .hint = Compare that field with the watermark in the leading $match, and nowhere else: {"{\"at\": {\"$gt\": {\"$date\": \"{{last_run}}\"}}}"}.
config_invalid-period_marks = A job with period reads a document each time that its period is given, so it cannot mark it as done
    .hint = Remove post_collect, or period.
period_needed = The pipeline groups by a key that is made of "{ $name }". A run can end within such a group, and each part would then pass for the whole total
    .hint = Add { $keys } to the job, so that each group is given whole. For other groups, such as shifts, give period the start of each as a cron expression, and group by {"{\"$date\": \"{{period}}\"}"}.
period_needed-unknown = The pipeline groups by a key that is computed from "{ $name }", and it cannot be told where such a group begins and ends. Each part of one would pass for the whole total
    .hint = Give the length of a group as period = "1h", or the start of each as period = "0 6,14,22 * * *". Then put {"{\"$date\": \"{{period}}\"}"} into the key.
config_invalid-envelope = The pipeline changes "{ $name }", which every message of a watch is made from
    .hint = Change only fullDocument and the paths within it.
config_invalid-event = A change event has no field "{ $name }"
    .hint = The pipeline of a watch works on events. For a field of the document, write fullDocument.{ $name }.
config_invalid-newer = "{ $name }" cannot tell which message is newer
    .hint = Name a field or path of the payload that rises with each change, such as its date. It cannot be _id, a key or the timestamp field.
config_invalid-newer_mode = newer_field means nothing in this mode
    .hint = Use mode = "upsert", "update" or "replace", or remove newer_field.
config_invalid-coalesce = Inserts have no key, so there is nothing to coalesce
    .hint = Use mode = "upsert", "update" or "replace", or remove coalesce.
config_invalid-merge = Only upsert and update merge a message into a stored document
    .hint = Use one of those modes, or remove merge.
config_invalid-no_match = Only update and delete can find no document
    .hint = Use one of those modes, or remove on_no_match.
config_invalid-operator = A template cannot compute, so it would store the operator "{ $name }" as data
    .hint = Write the document as it is to be stored, and choose how it is written with mode. Compute with jq, as in {"transformer = { jq = '.total = (.price * .count | round)' }"}.
config_invalid-wrapper_keys = "{ $name }" stands beside other keys, so it would be stored as data and not as its type
    .hint = Give it an object of its own. The options of a date go within it: {"{\"$date\": {\"from\": \"{{payload.at}}\", \"format\": \"seconds\"}}"}.
config_invalid-expression = The placeholder "{ $name }" holds an expression, and a placeholder is only a path
    .hint = Write the path alone, such as payload.value. Give a default or compute with jq, as in {"transformer = { jq = '.result = ("}{ $jq }{")' }"}. A collector's pipeline can too, with $ifNull.
config_invalid-date_unit = { value_invalid-date_unit }
    .hint = { value_invalid-date_unit.hint }
config_invalid-date_from = The options of a $date do not say which value to read
    .hint = Name it with "from": {"{\"$date\": {\"from\": \"{{payload.at}}\", \"format\": \"seconds\"}}"}.
config_invalid-date_key = A $date with from has no key "{ $name }"
    .hint = Its keys are from, format and zone.
config_invalid-direction = The sort on "{ $name }" has no valid direction
    .hint = Use 1 for ascending or -1 for descending.
config_invalid-reserved = "{ $name }" is a built-in placeholder
    .hint = Give the parameter another name.
config_invalid-keys = This mode needs keys
    .hint = Name the payload's fields that identify the document, such as keys = "line, tag".
config_invalid-key = "{ $name }" cannot be a key
    .hint = Name each field or path (equip.id) once, with commas between them and no leading $.
config_invalid-timestamp = "{ $name }" cannot be the timestamp field
    .hint = Use a top-level field that is neither _id nor a key, with no dot and no leading $.
placeholder_in_field_name = The field name "{ $name }" holds a placeholder
    .hint = Placeholders stand for values only. Write the field's name, or make one job for each. To name a payload's field by a value, use jq: {"transformer = { jq = '{(.tag): .v}' }"}.
placeholder_not_allowed = The placeholder "{ $name }" stands where a name, a path or an option is expected
    .hint = Placeholders stand for values only. Write that part out.
placeholder_unknown = The placeholder "{ $name }" names no parameter and no variable
    .hint = Declare it in the collector's parameters or the application's variables. Built in are ultimaExecucao, last_run and now for collectors, and payload for templates.
post_collect_unsafe-field = The post-collect update writes "{ $name }", which the collector needs unchanged to go on from
    .hint = Mark documents in a field other than _id and the watermark's.

## Warnings

post_collect_not_repeatable = { $name } in the post-collect update is not safe to repeat, and after a failure it may run twice on a document
    .hint = Prefer $set, $unset or $addToSet.
post_collect_endless = The post-collect update leaves the documents matching, so every run will bring the same ones
    .hint = Make the filter leave out what is marked, such as {"{\"processado\": {\"$ne\": true}}"}.
setting_ignored-keys = The mode { $mode } does not use keys
    .hint = Remove them, or set mode = "upsert" to match stored documents.
setting_ignored-look_back = Only a job with a watermark looks back
    .hint = Remove look_back, or compare a field with the watermark in the filter.
oldest_wins-late = The written document lacks "{ $name }", so a message that is collected late would overwrite a newer one with the same keys
    .hint = Keep that field in the projection and in the template, or set newer_field on the delivery.
look_back_limited-query = The query gives its documents no one place in time, so one that is stored after its window has closed is never collected
    .hint = Compare one field with the watermark, in the filter or the leading $match. To accept the risk, set look_back = "0s".
look_back_limited-gap = The server can no longer tell what was written since the last run, so a document from that time that is later than look_back goes unnoticed
    .hint = Documents within look_back are still found. On a replica set, a larger oplog allows a longer stop.
limit_reached = The run stopped at the default limit of { $limit } documents, and more match
    .hint = Set limit, or add a watermark so that each run goes on from the last.
watermark_drops = The documents that { $name } drops will never come, because the watermark moves past them
    .hint = Remove the stage, and use the collector's limit to bound a run.
watermark_not_date-wrapper = The watermark is compared as text, so it matches no field that holds dates
    .hint = Unless the field holds ISO 8601 text, wrap the placeholder: {"{\"$date\": \"{{ultimaExecucao}}\"}"}.
watermark_not_date-overlap = The overlap is a time, but the watermark's numbers are not epoch times, so the checkpoint keeps every key up to remember
    .hint = Give the overlap in the field's own units, as a plain number: overlap = 100.
query_cannot_run-window = The job runs in windows of time, and "{ $name }" is followed as a number, so every run will fail
    .hint = Follow one field, and use only stages that work on one document at a time. Or follow a date, an ObjectId or a timestamp.
query_cannot_run-time = "{ $name }" stands for a date here, which does not fit { $wrapper }, so every run will fail
    .hint = A watermark takes another type only as the $gt or $gte of a field, in the filter or the leading $match and under no $or. Elsewhere, wrap it in $date.
query_cannot_run-wrapper = { $wrapper } takes a structure, which "{ $name }" cannot give, so every run will fail
    .hint = Write the structure out, and put a placeholder at each of its values.
query_cannot_run-list = "{ $name }" stands where a list is needed and holds none, or one with a null, so a run with this value will fail
    .hint = Give it an array of values, such as ["TT101", "TT102"].
query_cannot_run-operand = { $name } takes { $kind ->
        [array] an array
       *[object] an object
    } that is written out, so every run will fail
    .hint = Write it out, and put placeholders at its values. Only $in, $nin and $all take a whole list from one.
query_cannot_run-operator = The server has no operator { $name } at this position in a filter, so every run will fail
    .hint = Check its spelling, and that a comparison stands under a field: {"{\"value\": {\"$gt\": 7}}"}.
query_cannot_run-projection = The projection both includes and excludes fields, so every run will fail
    .hint = Name only the fields to keep, or only those to leave out. _id alone may differ.
shard_key_needed-copy = The server does not tell this user the shard key of "{ $name }", so the key of a copied document lacks what that of a change has
    .hint = Name the key in the job, as host.shard_key = ["site"], or as ["_id"] if the collection is not sharded.
document_set_aside-gone = { $count } document(s) that were set aside no longer exist or no longer match the job, and were not collected
    .hint = Nothing is needed if they were removed on purpose. Otherwise see what became of them at the source.
config_invalid-overlap = The overlap of a watermark on numbers cannot be negative or infinite
    .hint = Give how far below the highest number a document may still arrive, such as 100.
watermark_not_date-absent = The field "{ $name }" is absent from every document
    .hint = Check the field's name in the filter, including its letter case.
watermark_overflow = More than { $remember } documents share the newest value or lie within the overlap, so one that arrives late among the oldest of them would be missed
    .hint = Raise remember, or shorten overlap.
watermark_unbounded = The window has no upper bound here, so its newest documents may come again in the next run
    .hint = Beside the watermark, also compare the field by $lte with {"{\"$date\": \"{{now}}\"}"}.
watermark_future = More than { $remember } documents are dated in the future, and the checkpoint grows with each
    .hint = Correct the clock or the time zone of whatever writes them.
watermark_restarted = The job now runs in windows, from { $from }; documents already collected after that instant are in this window too
    .hint = Nothing is needed, unless the destination must not count them again.

## Running

parameter_invalid-wrapper = { value_invalid-wrapper }
    .hint = { value_invalid-wrapper.hint }
parameter_invalid-number = { value_invalid-number }
    .hint = { value_invalid-number.hint }
parameter_invalid-path = The value of "{ $name }" starts with $, which the server could read as a field in that stage
    .hint = Give a value that does not start with $.
limit_exceeded-window = The window gives more than { $limit } results, so the watermark stays where it was
    .hint = Raise limit, or start later with: eclusa checkpoint reset { $job } --to DATE
document_too_late = The document has the watermark value { $value }, and was stored later than look_back allows
    .hint = If the destination should still get it, retry it as it is. Raise look_back if such delays are usual.
source_replaced-ids = "{ $name }" was made again with new _ids. { $count } document(s) have the same times as those that were handed over, and were taken for those
    .hint = That is right after a rebuild with $out. If they are other documents, collect them with: eclusa checkpoint reset { $job } --to DATE
job_busy-window = Documents were stored in or removed from a large window while it was read, so nothing was committed
    .hint = Run it again. A timetable does so by itself.
post_collect_endless-matches = A document still matches the query after the post-collect update has written "{ $name }", so it would come for ever and keep the others waiting
    .hint = Make the filter leave out exactly what the update writes, with the same type: true is not "true". The job then goes on by itself.
limit_exceeded-single = The single message would pass the limit of { $bytes } bytes
    .hint = Lower limit, project fewer fields, use result = "per-document", or raise limits.message.
index_needed = The server refused to scan in watermark order: { $cause }
    .hint = Create the index: { $command }
checkpoint_mismatch-state = The checkpoint does not fit the way that this job collects
    .hint = Start again with: eclusa checkpoint reset APP/JOB --to DATE
watermark_not_date-array = "{ $name }" is an array or lies within one, so the document has no one position in the watermark's order
    .hint = Store one value in the field, or leave such documents out in the filter.
checkpoint_mismatch-start = The job was told to start at { $found }, which does not suit what its watermark follows
    .hint = Give a value of the field's own type, with: eclusa checkpoint reset APP/JOB --to VALUE
parameter_invalid-list = "{ $name }" stands where a list is needed, so it must be an array with no null in it
    .hint = Give the parameters as JSON, such as {"{\"tags\": [\"TT101\", \"TT102\"]}"}. At a terminal that takes --params, since --param gives only text.
document_invalid-stamp = The watermark's field "{ $name }" holds text that is not UTF-8
    .hint = Correct that document.
document_invalid-id = A document's _id holds text that is not UTF-8, so no query can name it
    .hint = Store the document again under a valid _id.
document_invalid-lookalike = The document holds data in the form of an Extended JSON wrapper, so a copy has that type in its place
    .hint = Store the value as the type that it stands for, or under a name that does not start with $.
payload_not_object-array = The payload of a MongoDB delivery must be a JSON object; found an array of objects
    .hint = Set mode = "insert-many" to store each item, or collect with result = "per-document". In another mode, split it with jq: {"transformer = { jq = '.[]' }"}.
key_missing = Upsert key field(s) without a value: { $keys }
    .hint = Nothing was written, on purpose. Correct the source or the transformer.
newer_field_invalid = "{ $name }" holds no date, number or text, so the message cannot be told from an older one
    .hint = Nothing was written, on purpose. Correct the source, or newer_field.
newer_field_invalid-year_last = "{ $name }" holds "{ $value }", a date that begins with its day or its month, and such text does not sort as dates do
    .hint = Make a date of it in the template, as in {"{\"$date\": {\"from\": \"{{payload.at}}\", \"format\": \"%d/%m/%Y %H:%M:%S\"}}"}. Then retry the message.
key_invalid = The key "{ $name }" holds an array, a regular expression or an operator, which could match the wrong document
    .hint = Send a plain value in the key.
field_name_invalid-path = The field "{ $name }" would be read as a path or an operator
    .hint = In upsert and update, a top-level name, or with merge = "deep" any name, cannot be empty, hold a dot or start with $. Use insert, or rename it with jq, as in {"transformer = { jq = 'with_entries(.key |= gsub(\"[.$]\"; \"_\"))' }"}.
template_value_missing = The message has no value for "{ $name }"
    .hint = Correct the source, or the path in the template. jq can give a default, as in {"transformer = { jq = '"}{ $jq }{" //= 0' }"}. It can also read a name that has dots: {"{v: .\"Line1.Oven.Temp\"}"}.
payload_invalid-event = The payload is not a watch's message: its { $name } is absent, or is not valid
    .hint = A mirror takes the messages of a collector with operation = "watch", whose pipeline keeps fullDocument.
key_invalid-mirror = The document has another "{ $name }" than its key, so no later change would find its copy
    .hint = Leave that field out of the template and the pipeline; the mirror adds it. For its type, set format = "ejson" on the collector.
pre_images_missing = The server did not have the former document of some changes, so their before is null
    .hint = Have the collection keep them, in mongosh: db.runCommand({"{"}collMod: { $name }, changeStreamPreAndPostImages: {"{enabled: true}}"})
pre_images_missing-large = The document { $key } is too large for one event to hold it both before and after a change, so before is null in that message
    .hint = The change itself was handed over. Both states together must fit into 16 MB.
verify_unsupported-no_id = A row has no _id, so it could not be looked at again
    .hint = Only a source whose rows have one can be verified.
history_lost-recopy = The oplog has passed the mirror's position, so the mirror copies everything again and removes what was deleted meanwhile
    .hint = Nothing needs to be done. A larger oplog lets a mirror stand still for longer.
job_busy-dropped = The collection "{ $name }" was dropped while it was being verified
    .hint = Verify again.
config_invalid-origin = Only the mode "mirror" has an origin
    .hint = Remove origin, or set mode = "mirror".

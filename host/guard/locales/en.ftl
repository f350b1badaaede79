operator_forbidden-javascript = { $name } is not allowed: it runs JavaScript on the MongoDB server
    .hint = Write the condition with query operators, or with $expr.
operator_forbidden-internal = { $name } is not allowed: operators that start with $_ are the server's own
    .hint = Use a documented operator.
stage_forbidden-writes = { $name } is not allowed: it writes from a query
    .hint = Remove the stage, and route the collector to a delivery with deliver_to.
stage_forbidden-database = { $name } may only name a collection of the connection's database
    .hint = Give the collection's name as a plain string.
stage_forbidden-collection = The pipeline reads "{ $name }", which the application may not read
    .hint = Add the collection to the application's read list. system.* and eclusa.* are never granted.
stage_forbidden-watch = { $name } cannot stand in the pipeline of a watch
    .hint = Use $match to choose events, and $project, $set or $unset to shape their fullDocument.
stage_unknown = { $name } is not a known read-only aggregation stage
    .hint = Check its spelling and letter case. Stages that administer or inspect the server are not allowed.
config_invalid-pipeline = A { $name } must be an array of stages, each an object with one key
    .hint = For example: {"[{\"$match\": {\"tag\": \"TT101\"}}, {\"$sort\": {\"at\": 1}}]"}
config_invalid-update = An update takes update operators, each with an object of fields; found { $name }
    .hint = For example: {"{\"$set\": {\"processado\": true}}"}
post_collect_unsafe-identity = With { $name }, a result's _id may not name a stored document, so the post-collect update could mark the wrong one
    .hint = Leave _id as it is stored, or use a watermark instead of post_collect.
post_collect_unsafe-split = { $name } after $unwind can drop some rows of a document that is then marked
    .hint = Move { $name } before $unwind, or use the collector's limit.
limit_exceeded-depth = A document nests more than { $name } levels deep
    .hint = Flatten it: MongoDB supports no more.
plugin_denied-malformed = The plugin sent malformed BSON: { $name }
    .hint = Report this to the plugin's author.
plugin_denied-repeated = The plugin sent a document in which the key "{ $name }" is repeated
    .hint = Report this to the plugin's author.
plugin_denied-option = The plugin sent the option "{ $name }", which is unknown or has the wrong type
    .hint = Report this to the plugin's author; the WIT package lists the options.
plugin_denied-filter = The plugin sent a write whose filter is not an equality on keys, at { $name }
    .hint = Report this to the plugin's author: each key takes $eq and a value that is not null, an array or a regular expression.
plugin_denied-newer = The plugin sent an update with "newer" that cannot be guarded, at { $name }
    .hint = Report this to the plugin's author: "newer" takes one path with a value, and the update only $set and $setOnInsert.
plugin_denied-collection = The plugin asked for "{ $name }", which the application may not read
    .hint = Add the collection to the application's read list. system.* and eclusa.* are never granted.
watermark_not_date-holds = In some documents "{ $name }" holds { $kind ->
        [date] a date
        [string] text
        [number] a number
        [objectId] an ObjectId
        [timestamp] a BSON timestamp
        [bool] a boolean
        [binData] binary data
       *[object] an object
    }, and the watermark never matches those
    .hint = Keep one type in the field. { $kind ->
        [date] To follow dates, write {"{\"$date\": \"{{last_run}}\"}"}
        [string] To follow dates as ISO 8601 text, write {"\"{{last_run}}\""}
        [number] To follow numbers, write {"{\"$numberLong\": \"{{last_run}}\"}"}
        [objectId] To follow ObjectIds, write {"{\"$oid\": \"{{last_run}}\"}"}
        [timestamp] To follow timestamps, write {"{\"$timestamp\": \"{{last_run}}\"}"}
       *[other] A watermark follows dates, ISO 8601 text, numbers, ObjectIds or timestamps
    }.
watermark_not_date-text = "{ $name }" holds the text "{ $found }", which does not sort as a date, so the watermark may pass documents that it never hands over
    .hint = Store dates in the field, or text with the year first, such as 2026-03-01T08:00:00Z. Or follow _id, or use post_collect. If only a few documents are so, mend them or leave them out in the filter.
watermark_not_date-mixed = "{ $name }" holds both "{ $found }" and "{ $other }", which do not sort together as dates, so the watermark may pass documents that it never hands over
    .hint = Have every writer use one spelling and one offset, best that of UTC. Then collect what may have been passed, with: eclusa checkpoint reset APP/JOB --to DATE
service_lacks-deletes = { $server } does not tell of deletes, so this watch will never hand one over
    .hint = Have the writers flag a document instead of deleting it. To accept this, add to the pipeline: {"{\"$match\": {\"operationType\": {\"$ne\": \"delete\"}}}"}
service_lacks-event_pipelines = On { $server } a watch's pipeline can only match on fullDocument, since its events have no type and take no other stage
    .hint = Keep only such $match stages, and shape the documents with the delivery's template or a transformer.
service_lacks-pre_images = The server cannot give the former document, so before is always null
    .hint = That takes MongoDB 6.0 or later. Remove pre_images.
field_name_invalid-replacement = The field "{ $name }" starts with $, which the server refuses at the top of a replacement
    .hint = Rename the field, at its source or with a template.
plugin_denied-database = The plugin asked for a whole database, which only a database mirror may
    .hint = Report this to the plugin's author.

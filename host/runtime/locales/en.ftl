## Reading a configuration

config_invalid-unreadable = { $path } cannot be read: { $cause }
    .hint = Check the path and its permissions.
config_invalid-encoding = { $path } is not UTF-8 text, from line { $line } on
    .hint = Save it as UTF-8. UTF-16 works too, with a byte-order mark.
config_invalid-toml = Not valid TOML, at line { $line }, column { $column }: { $cause }
    .hint = Put text in straight quotes, and JSON or a Windows path in single quotes.
config_invalid-json = Not valid JSON, at line { $line }, column { $column }: { $cause }
    .hint = Write strict JSON: double quotes, no comments and no comma after the last item.
config_invalid-typography = Line { $line } has curly quotes or a non-breaking space, and cannot be read at column { $column }
    .hint = Type straight quotes and plain spaces there; word processors replace them.
config_invalid-repeated = The key "{ $name }" appears twice in one object, at line { $line }
    .hint = Keep the one that is meant.
config_invalid-table = Expected a table of keys, found { $found }
    .hint = Write an object of keys and their values (in TOML, a table).
config_invalid-text = Expected text, found { $found }
    .hint = Put the value in quotes.
config_invalid-flag = Expected true or false, found { $found }
    .hint = Write true or false.
config_invalid-integer = Expected a whole number from { $min } to { $max }, found { $found }
    .hint = Write it in digits only, with no separator or unit.
config_invalid-duration = Expected a duration, found { $found }
    .hint = Write a number and its unit, such as "500ms", "30s", "5m" or "1h 30m".
config_invalid-size = Expected a size from { $min } to { $max }, found { $found }
    .hint = Write a number and its unit, such as "64KiB" or "256MiB".
config_invalid-choice = { $found } is not one of the choices
    .hint = Use one of: { $choices }.
config_invalid-names = Expected names, found { $found }
    .hint = Write "a, b" or ["a", "b"].
config_invalid-version = Expected a version, found { $found }
    .hint = Write three numbers in quotes, such as "1.2.0".
config_invalid-name = "{ $name }" cannot be a name
    .hint = Use up to 100 letters, digits, dots, hyphens and underscores, starting with a letter or a digit.
config_invalid-missing = The key "{ $name }" is required
    .hint = Add it.
config_invalid-misspelt = Unknown key "{ $name }"
    .hint = Did you mean "{ $near }"?
config_invalid-unknown = Unknown key "{ $name }"
    .hint = The keys here are: { $known }.
config_invalid-path = "{ $name }" is not the path of a field
    .hint = Write names alone, with no $, brace or direction, such as "site" or "equip.id". Put commas between several.
config_invalid-version_field = Only a post-collect update looks at a version
    .hint = Give the job a post_collect, or remove host.version_field.
config_invalid-mark = Only a post-collect update can wait for delivery
    .hint = Give the job a post_collect, or remove host.mark.
config_invalid-allow_delete = The delivery deletes documents, and the job does not allow that
    .hint = Add host.allow_delete = true to the delivery.
config_invalid-lookup = The plugin looks documents up in "{ $name }", and the job does not allow that
    .hint = Add host.lookup = ["{ $name }"] to the delivery.
config_invalid-scope = "{ $name }" names no application and no job
    .hint = Write APPLICATION or APPLICATION/JOB, one for each scope.
config_invalid-admin_scope = An admin's token has no scope, since whoever edits a job can name any connection
    .hint = Leave the scope out, or use the role operate.
config_invalid-lifetime = A token cannot last for no time, or beyond the calendar
    .hint = Write a span such as 90d, or none for a token that does not expire.
config_invalid-pause = The connection "{ $name }" cannot be paused
    .hint = Pause the applications that use it.
config_invalid-verify_every = Only a collector with deliver_to, and without post_collect, can be verified
    .hint = Remove host.verify_every.
config_invalid-both = { $name } and { $other } cannot both be set
    .hint = Keep one of them.
config_invalid-reference = { $cause }
    .hint = { $advice }

## Applications and jobs

config_invalid-collection = "{ $name }" cannot be used as a collection
    .hint = Use a name without $ that does not start with "system." or "eclusa.".
config_invalid-ungranted = The application may not read "{ $name }"
    .hint = Add the collection to the application's read list.
config_invalid-no_default = The collector runs on a timetable, but its parameter "{ $name }" has no default
    .hint = Add a variable of that name to the application, or remove every or cron.
config_invalid-cron = Not a usable cron expression: { $cause }
    .hint = Write minute, hour, day, month and weekday, such as "*/5 * * * *". Seconds may come first.
config_invalid-zone = Unknown time zone "{ $name }"
    .hint = Use an IANA name, such as "America/Sao_Paulo". The system must have its time zone data.
config_invalid-zone_alone = A time zone means nothing without cron
    .hint = Add cron, or remove time_zone.
config_invalid-date_pattern = The pattern "{ $pattern }" cannot read a date
    .hint = Give at least the year, the month and the day, as in "%d/%m/%Y %H:%M". %I needs %p, and a zone's name cannot be read: use %z, or the key zone.
oldest_wins = The collector emits the newest first and { $name } keeps that order, so for each key the oldest value would win
    .hint = Sort in ascending order, or remove the sort.
types_lost = The collector gives ObjectIds, dates and decimals as text, so { $name } stores them as text
    .hint = Set format = "ejson" on the collector, which keeps every type.
inserts_repeat = The query gives the same documents on every run, and { $name } inserts them each time
    .hint = Give the collector a watermark or post_collect, or use mode = "upsert".
copy_drifts-events = The collector's messages are change events, which { $name } takes for documents, so no removed field and no delete is applied
    .hint = To keep a copy, use mode = "mirror".
copy_drifts-no_events = { $name } applies a watch's events, and this collector gives none
    .hint = Set operation = "watch", or use mode = "replace".
copy_drifts-partial = The watch's $match drops some changes, so a document that stops matching, or is deleted, can stay in { $name } as it last was
    .hint = Match only on documentKey, or have eclusa verify --repair remove those documents.
copy_drifts-uncopied = The documents that the source already holds never reach { $name }, unless they change
    .hint = Set copy_existing = true on the collector.
setting_ignored-version = { $plugin } stays at { $version }, to which it was swapped after the file named { $asked }
    .hint = Update the file, or go back with: eclusa plugin use { $application } { $plugin }@{ $asked }
messages_stranded = { $job } is gone, but { $count } of its messages are still in the outbox
    .hint = They go on if the job is saved again. To drop them: { $states ->
        [pending] eclusa message discard --job { $job } --state pending
        [dead] eclusa message discard --job { $job } --state dead
       *[both] eclusa message discard --job { $job } --state pending, and eclusa message discard --job { $job } --state dead
    }
job_removed = { $job } is removed, since its application is saved without it
    .hint = To keep a job, give it with its application. To change one job alone, save that job.
job_never_runs = { $job } has no timetable, so nothing will run it unless somebody asks
    .hint = Add every or cron, or run it with: eclusa collect { $job }
job_overdue = { $job } has work that is due, and no process is serving
    .hint = Start the service, "eclusa serve".
job_incomplete-dead = { $job } has dead messages: { $count }
    .hint = See why with "eclusa message causes --job { $job }", then retry or discard them.
job_incomplete-parked = { $job } has documents that the server refused to mark: { $count }
    .hint = See why with "eclusa checkpoint show { $job }". Remove the cause, then: eclusa checkpoint retry-owed { $job }
job_incomplete-undelivered = { $job } has documents that stay unmarked because their messages are dead: { $count }
    .hint = See why with "eclusa message causes". Then retry those messages, or discard them.
job_incomplete-set_aside = { $job } has documents set aside: { $count }
    .hint = See why with "eclusa checkpoint set-aside { $job }". Mend them, then: eclusa checkpoint retry-set-aside { $job }
job_incomplete-differs = The last verification of { $job } left documents that differ: { $count }
    .hint = Mend them with: eclusa verify { $job } --repair
in_use-connection = The connection "{ $name }" is used by the application "{ $application }"
    .hint = Delete the application first, or point it at another connection.
in_use-delivery = The delivery { $name } receives the messages of { $job }
    .hint = Take it out of that collector's deliver_to first.
in_use-token = There is a token "{ $name }" already
    .hint = Choose another name, or first: eclusa token revoke { $name }
revision_mismatch = It has changed since it was read
    .hint = Read it again, and repeat the change.
revision_mismatch-taken = The name "{ $name }" is taken
    .hint = Choose another, or change the one that has it.
not_found-near = There is no { $kind } "{ $name }"
    .hint = Did you mean "{ $near }"?
not_found-among = There is no { $kind } "{ $name }"
    .hint = There are: { $known }.
not_found-none = There is no { $kind } "{ $name }", nor any other
    .hint = Check the name and the data folder. If there should be one, save it first.
not_found-job_name = "{ $name }" does not name a job
    .hint = Write APPLICATION/JOB, such as plant/events.

## Connections, when saved

uri_has_credentials = The URI holds a credential, and a URI is shown in lists and exports
    .hint = Give only the address. Put the user in username and the password in password (or password_env), where it is encrypted and needs no escaping.
config_invalid-uri = Not a valid MongoDB URI
    .hint = Write mongodb://host:27017 or mongodb+srv://cluster0.example.net, with no user or password.
config_invalid-uri_option = The URI's option "{ $name }" is unknown, or its value is not valid
    .hint = Correct it or remove it.
config_invalid-uri_options = The driver refuses the URI's options: { $cause }
    .hint = Correct the connection's uri.
config_invalid-uri_instead = The URI may not set "{ $name }"
    .hint = Remove it from the URI, and use the key { $key }.
config_invalid-uri_unsupported = The URI's option "{ $name }" asks for a way of signing in that is not supported
    .hint = Use username and a password, or client_certificate.
config_invalid-uri_proxy = The URI's option "{ $name }" asks for a SOCKS proxy, which is not supported
    .hint = Give an address that this machine reaches directly, such as the near end of a tunnel.
config_invalid-uri_unacknowledged = With w=0 the server confirms no write, so a lost one would go unnoticed
    .hint = Remove w from the URI, or use w=1 or w=majority.
config_invalid-uri_socket = The URI names a local socket file
    .hint = Use a host and a port in uri.
config_invalid-atlas_uri = Atlas needs a mongodb+srv:// URI
    .hint = Copy the address from Connect in Atlas, without the user and the password.
config_invalid-database = Not a valid name for a database
    .hint = Use up to 63 bytes, with no space, dot, slash, quote or $.
config_invalid-tls_required = The service { $service } requires TLS
    .hint = Remove tls = false.
config_invalid-tls_off = A client certificate needs TLS
    .hint = Remove tls = false, or the certificate.
config_invalid-ca_required = DocumentDB needs Amazon's CA certificate
    .hint = Download global-bundle.pem from AWS, and paste it in ca_certificate (or name it in ca_file).
config_invalid-ca = The text holds no certificate, or a broken one
    .hint = Paste the CA in PEM form, from -----BEGIN CERTIFICATE----- to -----END CERTIFICATE-----, with its line breaks.
config_invalid-ca_private = The text holds a private key, which would be shown in exports
    .hint = Give only the CA's certificate.
config_invalid-certificate = The text holds no client certificate, or a broken one
    .hint = Give it in PEM form, from -----BEGIN CERTIFICATE----- to -----END CERTIFICATE-----, with its line breaks. Convert a .pfx or .p12 file with: openssl pkcs12 -nodes -in FILE
config_invalid-no_certificate = Signing in with X.509, or a client key, needs a client certificate
    .hint = Paste it in client_certificate (or name it in client_certificate_file).
config_invalid-client_key = The text holds no private key, or a broken one
    .hint = Give it in PEM form, with its BEGIN and END lines and its line breaks.
config_invalid-client_key_encrypted = The private key is encrypted with a passphrase
    .hint = Decrypt it with: openssl pkey -in FILE. Eclusa stores it encrypted under its own key.
config_invalid-client_key_other = The private key is not that of the client certificate
    .hint = Give the key that the certificate was made for, and put that certificate before any that issued it.
config_invalid-client_pair = The client certificate and its key cannot be used: { $cause }
    .hint = Use an X.509 version 3 certificate, with an RSA key of 2048 bits or more, or an ECDSA or Ed25519 key.
config_invalid-not_a_path = Expected the path of a file, found PEM text
    .hint = Put the text in { $key }.
config_invalid-local = { $name } reads from the host's own machine, so only a configuration file may use it
    .hint = Send the value itself, in { $key }.
config_invalid-environment = The environment variable that password_env names is not set, or is empty
    .hint = Give the variable's name there, not the password, and export it before applying.
config_invalid-uri_environment = The environment variable that uri_env names is not set, or is empty
    .hint = Give the variable's name there, not the URI, and export it before applying.
config_invalid-no_username = There is a password but no username
    .hint = Add username to the connection.
config_invalid-needless_password = The connection signs in with its certificate, so it takes no password
    .hint = Remove the password. To sign in with one, set auth_database to the user's own, and take authMechanism out of the URI.
config_invalid-empty_password = The password is empty
    .hint = Type it at the prompt, or pipe it in on one line.
password_in_file = The file holds a password in plain text
    .hint = It is stored encrypted now. Take it out of the file, or use password_env.
password_in_file-client_key = The file holds a private key in plain text
    .hint = It is stored encrypted now. Take it out of the file, or use client_key_file.
password_missing = No password is stored for this user on these hosts
    .hint = Set it with: eclusa connection set-password { $name }
password_missing-client_key = No private key is stored for this certificate on these hosts
    .hint = Save the connection again with client_key (or client_key_file).
certificate_unverified = The server's certificate is not verified, so anyone on the route can pose as the server
    .hint = Give the CA in ca_certificate, and remove verify_certificate = false.
setting_ignored-ca = The CA certificate is not used, because TLS is off
    .hint = Set tls = true, or remove the certificate.
setting_ignored-service = { $name } does not apply to the service { $service }, and is ignored
    .hint = Remove it.
setting_ignored-uri = The URI's option "{ $name }" is ignored
    .hint = Use the key { $key }.
setting_ignored-uuid = The URI's option "{ $name }" is ignored
    .hint = Remove it. A UUID is read and written with the bytes and the subtype that it has.
setting_ignored-revocation = The URI's option "{ $name }" is ignored
    .hint = Remove it. The server's certificate is never checked for revocation.
setting_ignored-compressor = The URI names an unknown compressor, which is ignored
    .hint = Use zstd, snappy or zlib.

## Connecting

server_unreachable-silent = No node answered within the timeout ({ $hosts }): { $cause }
    .hint = Check the host and the port, and that no firewall drops the traffic between.
server_unreachable-refused = No node answered within the timeout ({ $hosts }): { $cause }
    .hint = Is MongoDB running there? If it is, check the port, and that its bindIp has this address.
server_unreachable-name = No node answered within the timeout ({ $hosts }): { $cause }
    .hint = Check how the host's name is spelt, and that this machine's DNS knows it.
server_unreachable-atlas = No node answered within the timeout ({ $hosts }): { $cause }
    .hint = Add this machine's public address to the IP Access List of the Atlas project, under Network Access. The credential plays no part in this.
server_unreachable-tls_off = No node answered within the timeout ({ $hosts }): the server closed the connection
    .hint = It probably requires TLS. Turn TLS on with tls = true.
server_unreachable-tls_on = No node answered within the timeout ({ $hosts }): the TLS handshake broke off: { $cause }
    .hint = If the server does not use TLS, set tls = false. If it does, check that service is the right one.
server_unreachable-replica_set = No node answered within the timeout ({ $hosts }) as the primary of the replica set: { $cause }
    .hint = Check replica_set, that the set has a primary, and that this machine can reach the members by the names that they give.
server_unreachable-dns = The hosts of the mongodb+srv:// URI could not be looked up: { $cause }
    .hint = Check the name, and that this machine's DNS server answers SRV queries.
server_unreachable-dns_timeout = DNS did not answer for the mongodb+srv:// URI within { $ms } ms
    .hint = Check this machine's DNS server.
server_unreachable-interrupted = The server broke off the operation: { $cause }
    .hint = It may be restarting or electing a primary. Try again; the outbox does so by itself.
credential_refused-wrong = MongoDB refused the credential of "{ $username }" in the authentication database "{ $auth_database }"
    .hint = Check the password. If it is right, the user was probably created in another database: set auth_database to that one.
credential_refused-needed = MongoDB refused the credential: the server requires a user, and the connection has none
    .hint = Set username and a password.
credential_refused-no_password = The connection has a username but no stored password
    .hint = Set it with: eclusa connection set-password NAME
credential_refused-no_client_key = The connection has a client certificate but no stored key for it
    .hint = { password_missing-client_key.hint }
credential_refused-certificate = MongoDB refused the credential of the client certificate
    .hint = Create a user in the database $external whose name is the certificate's subject: openssl x509 -noout -subject -nameopt RFC2253 -in FILE
certificate_invalid-issuer = The server's TLS certificate is not from a trusted CA
    .hint = Paste the CA's certificate in ca_certificate (or name it in ca_file). DocumentDB needs Amazon's.
certificate_invalid-name = The server's TLS certificate is for another name: { $cause }
    .hint = Use a host name from the certificate in the URI.
certificate_invalid-client = The server refused the client certificate: { $cause }
    .hint = Check that the server's CAFile holds the CA that signed it, and check its dates.
certificate_invalid-wanted = The server requires a client certificate: { $cause }
    .hint = Paste it in client_certificate (or name it in client_certificate_file).
certificate_invalid-other = The TLS certificate cannot be used: { $cause }
    .hint = Check its dates and this machine's clock, and that ca_certificate holds the CA that signed it.
server_too_old = The server speaks the protocol of MongoDB { $found }, and the driver needs { $needed } or later
    .hint = Upgrade the server. On Cosmos DB raise the account's server version to 5.0 or later; on DocumentDB use engine 5.0 or later.
database_not_found = The database "{ $database }" does not exist, or has no collection that this user may see
    .hint = Check database, including its letter case, and the user's roles.
collection_not_found = The collection does not exist in the database: "{ $name }" in "{ $database }"
    .hint = Check both names, including their letter case. This is not a lack of permission.
permission_denied = The user lacks a permission: { $cause }
    .hint = Grant it read on "{ $database }" to collect, and readWrite to deliver or to run a post-collect update.
retryable_writes_unsupported = The server refuses retryable writes
    .hint = Set service to documentdb or cosmos-db, which turns them off, or set retry_writes = false.
timeout-operation = The server did not answer within { $ms } ms
    .hint = Check that the query or the keys have an index, which eclusa doctor does. Then check the server's load, or raise timeout_ms.
timeout-pool = No connection of the pool came free within { $ms } ms
    .hint = The server is slow or hangs. If it is only busy, raise pool_size.
timeout-earlier = An earlier update to the collection has not ended after a further { $ms } ms
    .hint = Newer ones wait for it, so that it cannot overwrite them. Check that the keys have an index.
timeout-write_concern = The server did not confirm the write: { $cause }
    .hint = Check the members of the replica set, and w in the URI.
timeout-shards = The change stream has stood at { $since }, waiting for a shard
    .hint = Check that every shard and the config servers have a primary and a majority, and that writePeriodicNoops is on. Nothing is lost meanwhile.
throttled = The server keeps asking for a slower pace: { $cause }
    .hint = On Cosmos DB, raise the provisioned throughput or turn server-side retry on.
server_failed = The server cannot do this now: { $cause }
    .hint = Check its log, and its free space.
server_failed-quota = The cluster has reached a limit of its plan: { $cause }
    .hint = Delete data or collections that are not needed, or move to a larger tier.
server_failed-collection = The server cannot do this with a view or a time series: { $cause }
    .hint = Nothing writes to a view, and a time series takes only inserts. Change the job's collection, or its mode.
server_failed-unexplained = The server refused the write with the code { $server_code }, which does not say whose fault that is: { $cause }
    .hint = Check the server's log, and that all its shards are up. Then check the payload.
query_refused = The server refused the command: { $cause }
    .hint = Correct the job as the server says.
query_refused-unsupported = The server lacks something that was asked of it: { $cause }
    .hint = Write the job without that, and check that the connection's service is the right one.
service_lacks-operators = { $server } lacks { $names }, so it will refuse this job's query
    .hint = Write the query without that.
service_lacks-clock = { $server } does not tell its clock, which a watermark and the placeholder now go by
    .hint = Check that no proxy takes localTime out of its reply to hello.
collection_unfit-view = "{ $name }" is a view, and nothing can be written to one
    .hint = Name the collection that lies under it. To collect from the view itself, use a watermark instead of post_collect.
collection_unfit-timeseries = "{ $name }" is a time series, whose documents cannot be updated one by one
    .hint = Deliver to it with mode = "insert", and collect from it by a watermark instead of post_collect.
collection_unfit-replay = "{ $name }" is a time series, where a replay would store each document a second time
    .hint = Delete the wrong documents, and send their payloads again as new messages.
write_unsafe-uri = The URI has w={ $nodes }, so an election can undo a write that the server has confirmed
    .hint = Put w=majority in the URI.
write_unsafe-default = The server's default is w={ $nodes }, so an election can undo a write that it has confirmed
    .hint = { write_unsafe-uri.hint }
write_unsafe-arbiter = The replica set has an arbiter, which makes its default w=1, so an election can undo a write that it has confirmed
    .hint = Put w=majority in the URI; deliveries then wait while a member with data is down. Or replace the arbiter by a member with data.
write_unsafe-journal = The server confirms a write before it is on the disk, and no other node has it, so a crash can undo it
    .hint = Put journal=true in the URI.

## Secrets

secret_key_missing = The key that the stored passwords are encrypted under is missing: { $path }
    .hint = Restore that file, or set ECLUSA_KEY. If it is lost, put a new one there (openssl rand -hex 32) and set each password again.
secret_key_wrong-form = The key for passwords is not 64 hexadecimal digits
    .hint = Check ECLUSA_KEY or the key file. A new key comes from: openssl rand -hex 32
secret_key_wrong-other = A stored password is encrypted under the key with id { $expected }, and the key in use has id { $found }
    .hint = Use the right key, or set that password again. The stored one is untouched.
secret_key_wrong-damaged = The stored password is damaged
    .hint = Set it again with: eclusa connection set-password NAME
secret_exposed = Others can read or change { $path }
    .hint = Make it private: chmod 600 { $path }
folder_exposed = { $path } holds code that Eclusa runs, and it is another user's or others can write to it
    .hint = Run as its owner, and make it private: chmod 700 { $path }

## Collecting

parameter_missing = No value for the parameter(s): { $names }
    .hint = Give each one a value that is not null, or add a variable of that name as its default.
parameter_invalid-undeclared = The collector has no parameter "{ $name }"
    .hint = Check the name, or add it to the collector's parameters: [{ $declared }].
parameter_invalid-json = The parameters cannot be read: { $cause }
    .hint = Give one JSON object, in single quotes for the shell.
parameter_invalid-repeated = The parameter "{ $name }" is given twice
    .hint = Keep the value that is meant.
checkpoint_mismatch-moved = The checkpoint was taken for { $was }, and the job now has { $is }
    .hint = Start again with "eclusa checkpoint reset { $job }", or if the data is the same go on with "eclusa checkpoint keep { $job }".
checkpoint_mismatch-foreseen = { $job } will stop at its next run: { $cause }
    .hint = { $advice }
usage_invalid-start = This collector cannot start at "{ $found }"
    .hint = Write { $kind ->
        [number] a number, such as 41000; or, if the field holds epoch times, a date
        [objectId] an ObjectId as 24 hexadecimal digits, or a date
        [timestamp] SECONDS:INCREMENT, or a date
       *[date] a date
    }: 2026-03-01, "2026-03-01 08:00" or 2026-03-01T08:00:00-03:00.
majority_stalled = A majority of the server's nodes is not confirming its writes, so the newest documents could still be rolled back and are not collected
    .hint = Bring the missing node back: with an arbiter, one secondary down is enough to cause this. Or give that node votes: 0 and priority: 0. Or accept that risk for this job, with host.read_concern = "local". Nothing is lost meanwhile.
shard_key_needed-unknown = The server does not tell this user the shard key of "{ $name }", so its documents are told apart only by _id, which may repeat
    .hint = Name the key in the job, as host.shard_key = ["site"], or as ["_id"] if the collection is not sharded. Or let the user find in config.collections.
shard_key_needed-repeats = More than one document of "{ $name }" has the _id { $id }, and the server does not tell this user the shard key, so the post-collect update could mark the wrong one
    .hint = { shard_key_needed-unknown.hint }
shard_key_needed-mark = More than one document has this _id, and its shard key was not known when it was handed over
    .hint = Set host.shard_key if the job lacks it, then use discard-owed. All documents with this _id that are not marked will come, one of them for the second time.
version_field_missing = None of the documents that were handed over has "{ $name }", so a change between the read and the mark would go unnoticed
    .hint = Check the field's name, and have whatever writes the documents change it with each update.
document_invalid-key = The document's _id, shard key or version holds text that is not UTF-8, which no update can name
    .hint = Store the document again with valid text there.
document_set_aside-some = { $count } document(s) could not be handed over, and were set aside. The first is { $key }: { $cause }
    .hint = { $advice } Then run: eclusa checkpoint retry-set-aside { $job }
document_set_aside-many = More than { $count } documents would be set aside, so the collector has stopped
    .hint = See why with "eclusa checkpoint set-aside { $job }". Mend the documents or the job, then use "eclusa checkpoint retry-set-aside { $job }" or "eclusa checkpoint discard-set-aside { $job }".
post_collect_owed-failed = The post-collect update is still owed: { $cause }
    .hint = { $advice } The messages were handed over; { $job } does the update before it reads again.
post_collect_owed-elsewhere = A post-collect update is still owed on { $place }, and the job now points elsewhere
    .hint = Point it back for one run, or give the update up with: eclusa checkpoint discard-owed { $job }
post_collect_parked-some = { $count } document(s) could not be marked, and will not be read again: { $cause }
    .hint = Remove the cause, then run: eclusa checkpoint retry-owed { $job }
post_collect_endless-seen = The same documents came again after their post-collect update, so later ones never will
    .hint = Make the filter leave out exactly what the update sets.
post_collect_parked-many = { $count } documents are waiting to be marked, too many to leave out of a query
    .hint = See why with "eclusa checkpoint show { $job }", then use "eclusa checkpoint retry-owed { $job }" or "eclusa checkpoint discard-owed { $job }".
post_collect_parked-dead = Its message { $id } is dead
    .hint = "eclusa message retry { $id }" sends it again. Discarding it has the document collected again, or marked if you ask for that.
post_collect_waiting = { $job } reads no more until some of its messages are delivered, since { $count } documents wait for that to be marked
    .hint = Nothing is lost, and it goes on by itself. If it lasts, see what holds the messages up with: eclusa status
version_field_advised = A document is marked only after delivery, so an edit that it gets meanwhile would be marked too, and never sent
    .hint = Set host.version_field to a field that every edit changes. Documents that are only ever inserted do not need it.
history_lost = The server can no longer tell the changes to "{ $name }" since the checkpoint: { $cause }
    .hint = Nothing is skipped by itself. "eclusa checkpoint reset APP/JOB" starts again from now, with a new copy if copy_existing is set. A larger oplog allows a longer stop.
watch_ended = The collection "{ $name }" was dropped or renamed, which ends its change stream
    .hint = Every change before that was handed over. Once it exists again, "eclusa checkpoint reset APP/JOB" starts from then, with a new copy if copy_existing is set.
watch_unsupported-standalone = A standalone server has no change streams
    .hint = Start it with --replSet and run rs.initiate(); one node is enough. Or collect by a watermark.
watch_unsupported-other = The server has no change stream for "{ $name }": { $cause }
    .hint = Views, time series and DocumentDB's elastic clusters have none. Collect by a watermark instead.
watch_unsupported-kind = "{ $name }" is a view or a time series, and neither has a change stream
    .hint = Watch the collection under the view, or collect by a watermark.
watch_unsupported-disabled = Change streams are not enabled for "{ $name }"
    .hint = Enable them in mongosh, as an administrator: { $command }
watch_unsupported-token = The server opened a change stream, but gave no token for its start
    .hint = Without one, changes could be missed. Collect by a watermark instead.
watch_on_demand = The job has no timetable, so it hands changes over only when it is asked to run
    .hint = To have "eclusa serve" follow them without pause, add every = "1s".
index_needed-advice = No index of "{ $name }" serves this job, so the server scans or sorts the collection for it
    .hint = In mongosh: { $command }
index_needed-unfit = The index of "{ $name }" that has this job's keys is partial or has another collation, so the server does not use it for the job
    .hint = { index_needed-advice.hint }
index_needed-hidden = The index of "{ $name }" that would serve this job is hidden
    .hint = { index_needed-advice.hint }
permission_denied-actions = The user lacks the privilege { $actions } on "{ $name }"
    .hint = In mongosh, as an administrator: { $command }
permission_denied-indexes = The user may not list the indexes of "{ $name }", so they were not checked
    .hint = Grant it the action listIndexes, which the role read has. The job itself does not need that.
watermark_not_date-sample = In { $count } of the last { $total } documents "{ $name }" is of type { $found }, and the watermark matches only { $wanted }
    .hint = { watermark_not_date-holds.hint }
watermark_not_date-missing = None of the last { $total } documents has the watermark's field "{ $name }"
    .hint = Check the field's name in the filter, including its letter case.
clock_skew-ahead = The server's clock is { $seconds } s ahead of this host's
    .hint = Set both by NTP. Watermarks go by the server's clock; timestamp_field and timetables go by this host's.
clock_skew-behind = The server's clock is { $seconds } s behind this host's
    .hint = { clock_skew-ahead.hint }
plugin_denied-needs = The plugin described the job's needs in a form that cannot be read: { $cause }
    .hint = Report this to the plugin's author; the WIT package describes them.
job_busy-running = { $job } is running already
    .hint = Try again when that run has ended.
job_busy-verifying = { $job } is being verified already
    .hint = Wait for that to end; eclusa status then shows its result.
job_busy-moved = The state of { $job } was changed during the run, so the run did not commit
    .hint = Run it again.
job_busy-swapped = The plugin of { $job } was swapped during the run, for a version that may not read its checkpoint, so the run did not commit
    .hint = Nothing is lost. Run it again.
job_busy-format = { $job } has just committed a checkpoint that the other version cannot read, so nothing was swapped
    .hint = Try again, to see what can be done.
job_busy-lease = This host could not reach the store for too long, so another may have taken the job over
    .hint = Nothing is lost. If it happens again, check this host's load and its network to the replica set.
job_busy-configuration = Another change to the configuration has not ended
    .hint = Try again shortly.
job_disabled = { $job } is disabled
    .hint = Set enabled = true in the job and its application, as "eclusa resume" does. A dry run works meanwhile.

## Delivering

payload_invalid-json = Not valid JSON, at line { $at_line }, column { $column }: { $cause }
    .hint = Correct it at its source. For lines of plain text use --text, or the type text/plain.
payload_invalid-typography = Not valid JSON: a curly quote or a non-breaking space at line { $at_line }, column { $column }
    .hint = Use straight quotes and plain spaces; word processors replace them.
payload_invalid-shell = Not JSON, but the syntax of MongoDB's shell, as in ObjectId(…) or ISODate(…)
    .hint = Export it with mongoexport, or in mongosh with EJSON.stringify. By hand, write {"{\"$oid\": \"…\"}"} and {"{\"$date\": \"…\"}"}, with every name in double quotes.
payload_invalid-number = JSON has no bare NaN or Infinity
    .hint = Write {"{\"$numberDouble\": \"NaN\"}"} or {"{\"$numberDouble\": \"Infinity\"}"}, or null.
payload_invalid-table = Not JSON, but a table such as CSV
    .hint = Convert it to JSON Lines, with one object for each row, such as {"{\"tag\": \"TT101\", \"value\": 7.5}"}.
payload_invalid-unclosed = The input ends within the array that starts on line { $at_line }
    .hint = It was probably cut off, so items may be missing from here on. Export it again.
payload_invalid-unclosed_item = Item { $item } of the array starts on line { $at_line } and never ends, so nothing from there on was delivered
    .hint = The input was cut off, or that item lacks a bracket or a quote.
payload_invalid-encoding = The text is not UTF-8
    .hint = Save it as UTF-8. A file may also be UTF-16 with a byte-order mark.
payload_invalid-count = Expected one JSON value, found { $count }
    .hint = Send one, or send many as application/x-ndjson.
value_invalid-extended_json = Not an object in Extended JSON: { $cause }
    .hint = Correct the value at its source.
value_invalid-date_pattern = "{ $value }" is not a date of the form "{ $pattern }"
    .hint = Correct the value at its source, or the format in the template. A year of two digits takes %y.
duplicate_key = A stored document has the same unique key: { $cause }
    .hint = Use mode = "upsert" to update it, or leave _id out of the payload to store another.
duplicate_key-index = A stored document has the same unique key: { $cause }
    .hint = Correct that value at its source. To update the stored document instead, use mode = "upsert" with the fields of that index as keys.
duplicate_key-update = A stored document has the same unique key: { $cause }
    .hint = It is not the document that the delivery's keys name. Correct that value at its source, or make the fields of that index the keys.
write_refused-shard_key = The write lacks the collection's shard key: { $cause }
    .hint = Put the shard key (on Cosmos DB, the partition key) in the payload and among the delivery's keys.
write_refused-shard_key_changed = The write would change the document's shard key, which the server allows only in a retryable write: { $cause }
    .hint = Remove retry_writes = false from the connection, and retryWrites=false from its URI. Or leave the shard key as it is stored.
write_refused-validator = The collection's validator refused the document
    .hint = Make the document meet the validator: { $cause }
write_refused-other = The server refused the write: { $cause }
    .hint = Correct the payload, or the stored document, as the server says.
delivery_stopped-unconfirmed = The delivery stopped. The messages on lines { $lines } were not confirmed, and none after line { $last } was sent
    .hint = Remove the cause and deliver those again. After a timeout or a broken connection, some of the unconfirmed ones may have been written.
delivery_stopped-unread = The delivery stopped, and no message after line { $last } was sent
    .hint = Remove the cause and deliver the rest.
delivery_stopped-pending = Messages for { $job } are waiting in the outbox
    .hint = None is lost: the next collect, or eclusa serve, delivers them.
receipts_gone = Retention or a discard has already taken some of the run's messages out of the outbox ({ $count }), so the totals lack what those wrote
    .hint = To keep more receipts, raise --retention-limit of eclusa serve.
messages_dead = Not every message was written; the first that was rejected: { $cause }
    .hint = { $advice } See them with: eclusa message list --state dead

## The outbox

outbox_full = The outbox has reached its limit of { $limit }, and takes no more for { $job }
    .hint = See what holds its messages up with eclusa status, retry or discard dead ones, or raise --outbox-limit.
limit_exceeded-count = One request takes at most { $count } messages
    .hint = Send them in several.
outbox_full-checkpoints = The store has reached its limit of { $limit }, and takes no checkpoint for new parameter values of { $job }
    .hint = Values that have one go on. Drop those that are no longer wanted with "eclusa checkpoint reset { $job }", or raise --outbox-limit.
idempotency_key_reused = This Idempotency-Key was used for a different request
    .hint = Use a new key for each new request.
not_found-message = There is no message "{ $id }"
    .hint = Check the id. Delivered messages are removed when their retention ends.
message_not_dead = The message { $id } is not dead, so there is nothing to retry
    .hint = A pending message is retried by itself.
message_in_doubt = { $job } is held up by messages that were pending in a backup, and may have been written since
    .hint = Sending them can put older values back. Send them with "eclusa message retry --job { $job } --code message_in_doubt", or drop them with "eclusa message discard --job { $job } --code message_in_doubt".
message_not_dead-state = Only dead messages can be retried
    .hint = Leave the state out. To write delivered ones again: eclusa message replay
message_not_pending = The message { $id } is not waiting to be written, so it cannot be failed
    .hint = Only a delivery's pending message can. To remove any other, discard it.
write_refused-resent = An attempt that got no answer may have written it, and its repeat was refused. { $cause }
    .hint = Look at the stored document before you retry it. { $advice }
message_held = The message { $id } holds up its queue. { $cause }
    .hint = { $advice } It is tried again by itself. If it is at fault, let the others pass with: eclusa message fail { $id }
message_failed-held = An operator failed the message, which held up its queue. { $cause }
    .hint = An earlier attempt may have written it. Once the cause is gone, retry it.
message_failed-waiting = An operator failed the message while it was pending
    .hint = { message_failed-held.hint }
message_failed-refused = Its reader refused the message: { $cause }
    .hint = Once the reader can take it, retry it. Otherwise discard it.

## Verifying

verify_unsupported-no_route = { $job } has no deliver_to, so there is nothing to compare it with
    .hint = Name its deliveries in deliver_to.
verify_unsupported-webhooks = { $job } delivers only to webhooks, from which nothing can be read back
    .hint = Only a collector with a delivery to a collection can be verified.
verify_unsupported-post_collect = { $job } has post_collect, so its query no longer finds what it has handed over
    .hint = Only a plain query, a watermark or a watch can be verified.
verify_unsupported-collector = { $job } cannot give each document's message again
    .hint = A window cannot, nor a pipeline that joins or drops rows by their position, as $group and $limit do, nor a watch that drops inserts or looks at what only a change has, such as updateDescription. Another plugin must have the trait rereads.
verify_unsupported-derived = { $name } inserts documents with derived _ids, so nothing says which came from which source document
    .hint = Keep _id in the payload, or use mode = "upsert" with keys.
verify_unsupported-mode = What { $name } leaves in its collection depends on what was there before
    .hint = Only a mirror, a replace, an insert, and an upsert that sets fields can be verified.
verify_unsupported-shared = Several source documents go to one document of { $name }, so what that should hold depends on their order
    .hint = Only a delivery in which each source document has its own can be verified.
verify_unsupported-empty = The source gives no document, so nothing was checked
    .hint = Check the collector's collection and its filter.
verify_unsupported-waiting = Every document is changing or has a message on its way, so nothing was checked
    .hint = Try again once the job has caught up; eclusa status shows what holds it up.
verify_partial-shared = Extra documents were not looked for in { $name }, since other jobs or other parameter values may have written them
    .hint = Give each mirror a collection and a collector of its own, with no parameters.
verify_partial-webhook = { $name } was not compared, since nothing can be read back from a webhook
    .hint = Check that on the receiver's side.
verify_partial-lookups = { $name } has lookups, so a document differs if what was looked up for it has changed since it was written
    .hint = A repair writes it with what the lookups find now.
verify_unmended-insert = An insert cannot change a stored document
    .hint = Delete that document and repair again, or use mode = "replace".
verify_unmended-repeated = More than one document has this key, and a write changes only one
    .hint = Delete the others, and give the keys a unique index.
verify_unmended-extra = No message of this job would delete this document
    .hint = The watch may leave deletes out, a transformer may drop them, or the format may lose the key's type. If it should go, delete it by hand.
verify_unmended-newer = Some documents were not repaired, since newer_field has a greater value in the destination than in the source
    .hint = Correct that field in the destination, or delete those documents, and repair again.
verify_interrupted = The verification ended with the process that ran it
    .hint = Start it again. Nothing was lost.
timeout-verify = { $job } is too far behind its source to tell what is on its way
    .hint = Verify it once it has caught up.
not_found-verification = { $job } has not been verified
    .hint = Start one with: eclusa verify { $job }

## Limits

limit_exceeded-file = { $path } is larger than { $bytes } bytes
    .hint = Check that it is the right file, or split it.
limit_exceeded-message = A message is larger than the limit of { $bytes } bytes
    .hint = Split it, or raise the application's limits.message.
limit_exceeded-document = The document has { $found } bytes, and MongoDB stores at most { $bytes }
    .hint = Split it, or leave fields out with a template.
limit_exceeded-parameters = The parameters are larger than { $bytes } bytes
    .hint = Send smaller values.
limit_exceeded-answer = The run's messages pass { $bytes } bytes, too many for one answer
    .hint = Lower the collector's limit, or raise the application's limits.message.
limit_exceeded-run = The run's messages would not fit in the outbox, which holds { $limit }
    .hint = Lower the collector's limit, or raise --outbox-limit.
limit_exceeded-body = The request's body is larger than { $bytes } bytes
    .hint = Send less at a time.
limit_exceeded-memory = The plugin passed its memory limit of { $limit }
    .hint = Lower the collector's limit or the size of messages, or raise the application's limits.memory.
limit_exceeded-held = The writes or _ids that the host holds for the plugin passed its memory limit of { $limit }
    .hint = Lower the collector's limit or the size of messages, or raise the application's limits.memory.
limit_exceeded-lookups = The documents that were looked up for one batch passed the memory limit of { $limit }
    .hint = Look them up in a view with fewer fields, or raise the application's limits.memory; then retry the message.
limit_exceeded-payloads = The transformer made more than { $count } payloads in one call
    .hint = Send smaller messages, or raise the application's limits.memory.
limit_exceeded-cpu = The plugin passed its CPU limit: it ran for { $limit } without progress
    .hint = It is probably in a loop; tell its author. If the work is real, raise the application's limits.cpu.
limit_exceeded-wall_time = The call to the plugin passed its time limit of { $limit }
    .hint = Lower the collector's limit, or raise the application's limits.wall_time.
limit_exceeded-waiting = The call to the plugin passed its time limit of { $limit }, most of it waiting for the server or for the reader of its output
    .hint = The plugin is not at fault. Read the output faster, lower the collector's limit, or raise the application's limits.wall_time.
limit_exceeded-cursors = The plugin has more than { $limit } cursors open
    .hint = It should drop each when done; tell its author, or raise the application's limits.cursors.
limit_exceeded-stack = The plugin overflowed its stack
    .hint = It probably recurses without end; tell its author.
limit_exceeded-transfer = The plugin passed a value to the host that is too large
    .hint = It should hand its output over in parts; tell its author.
limit_exceeded-plugin = The plugin's file is larger than { $bytes } bytes
    .hint = Build it without debug information, or raise --plugin-limit.
limit_exceeded-compilation = Compiling the plugin crashed, or took more than 15 minutes or 4 GiB
    .hint = Tell its author.

## Plugins

plugin_trapped = The plugin { $plugin } crashed: { $cause }
    .hint = Report this to its author. If an earlier version worked, go back with eclusa plugin rollback.
host_starved = This host could not get the memory to run a plugin: { $cause }
    .hint = The plugin is not at fault, and the work is tried again. Each call reserves 4 GiB of addresses, so lift ulimit -v or LimitAS; otherwise free some memory.
host_starved-requests = This host is busy with as many requests as it takes: { $count }
    .hint = Try again later. The number follows from its limit on open files.
host_starved-files = This process has as many files open as it may
    .hint = Raise the limit with ulimit -n, or LimitNOFILE under systemd. The work is tried again.
host_starved-budget = This host has no memory to spare for the work
    .hint = Nothing is lost; try again later. If it lasts, raise --memory-limit, or send less at once.
plugin_refuses = The new version refused { $count } of { $total } messages that the former one takes; the first: { $cause }
    .hint = If it is right to, swap to it with: eclusa plugin use --no-probation
plugin_differs-found = { $plugin } differs from the version in use on { $different } of { $compared } messages, so nothing was swapped
    .hint = See how with: eclusa plugin try { $application } { $plugin }
plugin_differs-untried = There was no message to try { $plugin } on, so nothing was swapped
    .hint = Wait for some traffic in "{ $application }", or swap untried with: eclusa plugin use { $application } { $plugin }
trial_partial-empty = Nothing was compared for { $job }
    .hint = A delivery is tried on the messages that its outbox retains, and a collector on the documents that wait for it.
trial_partial-unsteady = The version in use gave another page of { $job } the second time, so only the part that stayed the same was compared
    .hint = Its source is changing, or its messages hold the time. To compare more, try while the source is quiet.
rollback_at_risk = { $plugin } may write the checkpoint of { $job } in format { $format }, which { $former } cannot read
    .hint = Once it has, it is not rolled back by itself, and going back repeats messages: eclusa plugin rollback --rewind
probation_failed = { $plugin } has failed on probation, and cannot be rolled back to { $former }: { $cause }
    .hint = Meanwhile the former version delivers what it fails on. Swap "{ $application }" to a mended version, or else: { $advice }
plugin_lags = The application uses the built-in plugin { $version } of an earlier build, and lacks what { $newest } has mended
    .hint = Swap with: eclusa plugin use { $application } mongodb@{ $newest }
replay_overwrites = { $count } of the messages may be older than writes that the outbox does not hold, and are written over those
    .hint = Such writes came from eclusa deliver, or their messages have expired or were discarded. With newer_field in the delivery, the newer document stays.
retry_overwrites = { $count } message(s) of { $job } would put older values back, over what later messages have written
    .hint = Discard them instead. Or give the delivery a newer_field, so that the newer document stays.
retry_overwrites-untraced = { $count } message(s) of { $job } may be older than writes that cannot be traced, and would go over those
    .hint = Look at their documents first. Or give the delivery a newer_field, so that the newer document stays.
replay_partial-left = Some messages are left as they were written, such as { $id }: { $cause }
    .hint = { $advice }
replay_partial-count = It stored { $stored } documents and now gives { $count }, so a replay could store one twice
    .hint = Delete its documents, and send its payload again as a new message.
replay_partial-unseen = The present version rejects a later message, so it is not known whether that wrote to the same document
    .hint = Mend the plugin, or discard the later message, and replay again.
registry_failed-refused = The registry { $registry } refused the credential, or wants one
    .hint = Sign in with docker login { $registry }, or with podman, oras or skopeo, and check the name.
registry_failed-login = The stored credential for the registry cannot be read: { $cause }
    .hint = Check config.json in DOCKER_CONFIG or ~/.docker, and the credential helper that it names.
registry_failed-other = The exchange with the registry { $registry } failed: { $cause }
    .hint = Check its address. For a private CA set SSL_CERT_FILE, and for a registry without TLS add --plain-http.
plugin_invalid-not_wasm = Expected a WebAssembly component, found a file of another kind
    .hint = Give the .wasm file that the build made.
plugin_invalid-module = Expected a WebAssembly component, found a core module
    .hint = Build for wasm32-wasip2, or with componentize-py or jco.
plugin_invalid-malformed = The component cannot be compiled: { $cause }
    .hint = Build it again, without threads, GC or exceptions.
plugin_invalid-exports = Expected the exports eclusa:connector/plugin and a role, found [{ $found }]
    .hint = Build it against a world of the WIT package eclusa:connector@1.1.0.
plugin_invalid-manifest = The plugin's description cannot be read: { $cause }
    .hint = Its describe must give a JSON object with a name and a version such as 1.2.0.
plugin_invalid-taken = { $name }@{ $version } names a different file already
    .hint = Give the new build a new version.
plugin_invalid-damaged = The stored file of the plugin { $digest } has been changed
    .hint = Add the plugin again from its original file.
plugin_invalid-artefact = { $reference } is not one WebAssembly component
    .hint = Publish the plugin with eclusa plugin push.
plugin_incompatible-version = Expected version 1 of eclusa:connector, found [{ $found }]
    .hint = Use a build of the plugin for eclusa:connector@1.
plugin_incompatible-interface = The plugin does not fit this host's interface: { $cause }
    .hint = It may import only eclusa:connector@1 and wasi:cli/imports@0.2. With jco, pass --disable http --disable fetch-event.
plugin_incompatible-role = { $plugin } is not a { $role }
    .hint = Use a plugin or a version that has this role; eclusa plugin inspect shows them.
plugin_incompatible-settings = { $plugin } refuses the job: { $cause }
    .hint = { $advice } The version in use goes on running.
plugin_incompatible-checkpoint = { $plugin } cannot read the checkpoint of { $job }, which is in format { $format }
    .hint = Use a version that can, or start again with: eclusa checkpoint reset { $job }
plugin_incompatible-rewind = { $plugin } cannot read the checkpoint of { $job }, which is now in format { $format }
    .hint = The last checkpoint in the old format is kept. Messages collected since then will repeat if you go back to it: eclusa plugin rollback { $application } --rewind
plugin_incompatible-unused = The application "{ $application }" does not use the plugin "{ $plugin }"
    .hint = A swap changes a plugin's version. To change the plugin, set plugin = "{ $plugin }" and apply.
plugin_incompatible-left = The application "{ $application }" no longer uses { $asked }, but { $found }
    .hint = Nothing was changed. See what has happened with: eclusa plugin history { $application }
plugin_denied-unsigned = The plugin is not signed, and this host runs only signed ones
    .hint = Sign it with eclusa plugin sign and a trusted key, then add it.
plugin_denied-untrusted = No trusted key has signed this file
    .hint = It was signed by another key, or changed since. Trust its author's key with eclusa plugin trust.
plugin_denied-position = The plugin named { $count } source document(s) from position { $first }, which it has not read
    .hint = Report this to the plugin's author.
plugin_denied-source = The plugin named source documents that cannot be marked
    .hint = Report this to the plugin's author: they must come with a message, from the job's collection, by a query that keeps _id.
plugin_denied-post_collect = The plugin asked for a post-collect update other than the configured one: { $found }
    .hint = Report this to the plugin's author.
plugin_denied-unmarked = The job has a post-collect update, and the plugin committed without it
    .hint = Remove post_collect, or report this to the plugin's author.
plugin_denied-checkpoint = The plugin committed a checkpoint of format { $format }, which it had not declared
    .hint = Report this to the plugin's author: checkpoint_formats must list it, and the job must not be stateless.
plugin_denied-lines = The plugin gave messages that are not JSON Lines: { $cause }
    .hint = Report this to the plugin's author.
plugin_denied-origin = The plugin's writes do not match their origins, or two inserts share one
    .hint = Report this to the plugin's author.
plugin_denied-outcomes = The transformer gave { $found } outcomes for { $count } messages
    .hint = Report this to the plugin's author.
plugin_denied-delete = The plugin asked to delete a document, and the job does not allow that
    .hint = If it should, add host.allow_delete = true to the delivery, and retry the message.
plugin_denied-keys = The plugin did not give one key for each message of a rereading
    .hint = Report this to the plugin's author.
plugin_denied-lookup = The plugin asked to look documents up in "{ $name }", and the job does not allow that
    .hint = If it should, add the collection to the delivery's host.lookup, and retry the message.
plugin_denied-lookup_key = The plugin looked up a key that is empty, or has a name that is no path
    .hint = Report this to the plugin's author.
config_invalid-signing_key = Not an Ed25519 key of 64 hexadecimal digits
    .hint = Make one with: eclusa plugin keygen FILE
not_found-plugin = There is no plugin { $name }
    .hint = Add it with eclusa plugin add; eclusa plugin list shows what is there.
not_found-version = "{ $name }" names no version
    .hint = Write NAME@VERSION.
not_found-previous = The application "{ $application }" has no earlier version to go back to
    .hint = Choose one with: eclusa plugin use { $application } NAME@VERSION
not_found-rolled_back = The application has rolled back every version of "{ $name }" that is there
    .hint = Add another, or name one in the application's versions.
not_found-key = That key is not among the trusted ones
    .hint = List them with: eclusa plugin trust
not_found-artefact = The registry has no { $reference }
    .hint = Check the name, and the tag or the digest.
in_use-plugin = { $name } is in use by the application "{ $application }"
    .hint = Swap the application to another version first.
in_use-previous = { $name } is the version that the application "{ $application }" would roll back to
    .hint = It can be removed after that application's next swap.
in_use-built_in = { $name } is this build's built-in plugin
    .hint = Only those of earlier builds can be removed.

## The host

store_failed-full = The disk of the data folder is full
    .hint = Free some space. Nothing that was confirmed is lost, and the work goes on by itself.
store_failed-damaged = The store is damaged: { $cause }
    .hint = Restore it from a backup.
store_failed-newer = The store has format { $found }, and this Eclusa knows up to { $known }
    .hint = Use the newer Eclusa that wrote it.
store_failed-older = The store has format { $found }, and was not upgraded to { $known } because another process is using it, so this Eclusa can only read it
    .hint = Stop the older Eclusa on every host and try again. Or run "eclusa store upgrade", after which the older one can no longer write.
store_failed-replica_set = The store's replica set failed: { $cause }
    .hint = Check that it has a primary and a majority of its members, and that the user in ECLUSA_STORE has readWrite on its database. Nothing that was confirmed is lost.
store_failed-unfit = The store's server is not a replica set of MongoDB 5.0 or later
    .hint = Point --store at one. A single mongod will do, once it is started with --replSet and initiated.
store_failed-lacks = The store's server lacks something that the store needs: { $cause }
    .hint = The store needs MongoDB itself, self-hosted or on Atlas. Cosmos DB and DocumentDB can be sources and destinations, but cannot hold it.
store_failed-moving = The store is being moved or restored, or that was cut off
    .hint = Wait for "eclusa store move" or "eclusa store restore" to end, or run it again.
folder_shared = The data folder { $path } is on { $name }, whose locks cannot be trusted, so a job may run twice and the store may be damaged
    .hint = Move it to a local disk. For several hosts, use --store.
store_failed-backup = { $path } is not a backup, or is damaged
    .hint = Name a file that "eclusa store backup" has written. The store was not touched.
store_failed-moved = This store was moved, so it is no longer in use
    .hint = If it went to a replica set, give --store or set ECLUSA_STORE. If it went to a data folder, leave them out.
config_invalid-store = The store's URI is not valid
    .hint = Write mongodb://user:password@host1,host2/database?replicaSet=name, with special characters in the password percent-encoded.
config_invalid-no_store = A move needs the URI of the replica set
    .hint = Give --store, or set ECLUSA_STORE.
not_found-store = The store to move is empty
    .hint = Check --to, --data and the database in the URI.
not_found-backup = The store is empty, so there is nothing to back up
    .hint = Check --data and --store.
in_use-store = Another process is using the store
    .hint = Stop "eclusa serve" on every host first.
in_use-backup = There is a file { $path } already
    .hint = Give the backup another name, or remove that file first.
in_use-restore = The store already holds connections, plugins or messages
    .hint = Restore into an empty one, or add --replace to lose what it holds.
in_use-store_target = The store to move to already holds connections, plugins or messages
    .hint = Name an empty database in the URI, or an empty folder in --data.
store_failed-other = The store failed: { $cause }
    .hint = Check the data folder's permissions and free space.
io_failed-file = { $path } cannot be used: { $cause }
    .hint = Check the path and its permissions.
io_failed-input = The input cannot be read: { $cause }
    .hint = Check the file or the pipe.
io_failed-output = The output did not take everything: { $cause }
    .hint = Check the pipe or the disk. A collector's state has not moved past what was written.
io_failed-listen = Cannot listen on { $address }: { $cause }
    .hint = Stop whatever uses that address, or choose another with --listen.
usage_invalid-arguments = { $cause }
    .hint = See eclusa --help.
usage_invalid-no_database = The server has no database that this user may see
    .hint = Store some documents first, or name the database at the end of the URI: mongodb://HOST/NAME.
usage_invalid-databases = The server has several databases: { $names }
    .hint = Name one at the end of the URI: mongodb://HOST/NAME.
usage_invalid-file = { $path } cannot be read: { $cause }
    .hint = Check the path and its permissions.
usage_invalid-project = A plugin cannot be started in { $path }
    .hint = Name a new or empty folder, in lower-case letters, digits, hyphens and underscores.
usage_invalid-reference = That is no reference to an artefact in a registry: { $cause }
    .hint = Write REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:DIGEST, in lower case and with no password.
usage_invalid-case = The case "{ $name }" cannot be read: { $cause }
    .hint = A case has role and expect, and may have settings, variables, parameters, checkpoint, input and collections. It may expect output, rejected, queries, checkpoint or problem.
usage_invalid-tls = The certificate or the key for HTTPS cannot be used: { $cause }
    .hint = Give a PEM certificate chain in --tls-certificate and its private key in --tls-key.
unauthorized = The request has no valid token
    .hint = Send the header "Authorization: Bearer TOKEN", with a token that has neither expired nor been revoked. The service's own is ECLUSA_TOKEN, or else the file token in the data folder.
forbidden-role = The token "{ $name }" has the role { $role }, and this takes { $needed }
    .hint = Ask an admin for a token with that role.
forbidden-scope = This is outside the scope of the token "{ $name }", which is { $scope }
    .hint = Ask an admin for a token whose scope has it.
not_found-in_scope = There is no "{ $name }"
    .hint = Check the name.
request_invalid-dry_run = This route has no dry run, so nothing was done
    .hint = Leave dry_run out to make the change.
request_invalid-empty_text = An empty text is in every message, so nothing was discarded
    .hint = Give the text to look for, or leave that condition out.
request_invalid-unfiltered = No filter was given, so nothing was discarded
    .hint = Give a job, or another condition.
request_invalid-no_reason = A message cannot be refused without a reason
    .hint = Say in "reason" what is wrong with it, for whoever must mend it.
request_invalid-field = The request's "{ $name }" must be { $wanted ->
        [number] a whole number within its range
        [flag] true or false
        [list] an array
        [object] an object
       *[text] text
    }
    .hint = See /openapi.json for what this route takes.
request_invalid-content = The request cannot be read: { $cause }
    .hint = See /openapi.json for what this route takes.
request_invalid-moment = "{ $found }" is not a time
    .hint = Use one such as 2026-03-01 or 2026-03-01T08:00:00-03:00, or a span such as 24h.
request_invalid-span = "{ $found }" is not a span of time
    .hint = Write a number and its unit, such as 12h or 7d.
request_invalid-media_type = This route does not take the content type "{ $found }"
    .hint = Send application/json, application/x-ndjson or text/plain, in UTF-8.
request_invalid-method = This route does not take that method
    .hint = See /openapi.json for the routes.
not_found-route = There is no such route
    .hint = See /openapi.json for the routes.
internal = Eclusa failed within itself: { $cause }
    .hint = This is a fault in Eclusa; please report it.

## Webhooks

config_invalid-shared_name = The application has a delivery "{ $name }" too
    .hint = Deliveries and webhooks share one set of names. Rename one of the two.
config_invalid-url = Not a valid HTTP URL
    .hint = Write it whole, such as https://erp.example/orders.
config_invalid-url_plain = The webhook has a certificate, but its URL does not use TLS
    .hint = Begin the URL with https://, or remove the certificate.
uri_has_credentials-webhook = The URL holds a credential, and a URL is shown in lists and exports
    .hint = Send it as a header from secret_headers (or secret_headers_env), where it is encrypted.
config_invalid-secret = The signing secret is not base64
    .hint = Make one with "openssl rand -base64 32", and give the receiver the same. It may begin with whsec_.
config_invalid-secret_environment = The environment variable that this key names is not set, or is empty
    .hint = Give the variable's name there, not the secret, and export it before applying.
config_invalid-header_name = One of the names cannot be a header's
    .hint = Write the name alone as the key, such as X-Site, with no colon and no space.
config_invalid-header_value = A header's value cannot hold a line break or another control character
    .hint = Write it on one line.
config_invalid-header_reserved = Eclusa sets the header { $name } itself
    .hint = Remove it.
config_invalid-header_secret = The header { $name } holds a credential, and headers are shown in lists and exports
    .hint = Move it to secret_headers (or secret_headers_env), where it is encrypted.
password_in_file-secret = The file holds a secret in plain text
    .hint = It is stored encrypted now. Take it out of the file, or use secret_env or secret_headers_env.
password_missing-webhook = No { $name } is stored for { $origin }
    .hint = Save the webhook again with it. One that was given for another host or port is never used, and messages wait meanwhile.
webhook_insecure-plain = Payloads and headers go to another machine without TLS, so anyone on the route can read them
    .hint = Use a URL that begins with https://.
webhook_insecure-short = The signing secret has fewer than { $bytes } bytes, so it may be guessed
    .hint = Make one with: openssl rand -base64 32
webhook_unreachable-connect = No answer came from { $origin }: { $cause }
    .hint = Check the URL, and that the receiver is running. Messages wait, and are sent again by themselves.
webhook_unreachable-timeout = { $origin } did not answer within { $ms } ms
    .hint = Have the receiver answer sooner, or raise timeout_ms. The request goes again under the same id.
webhook_unreachable-client = No HTTP client could be set up for the webhook: { $cause }
    .hint = If this machine has no root certificates, install them, or give the CA in ca_certificate (or ca_file).
certificate_invalid-webhook = TLS with { $origin } failed: { $cause }
    .hint = Give a private CA in ca_certificate (or ca_file), and use a host name that the receiver's certificate has. If the receiver asks for a client certificate, give one that it trusts.
webhook_failed-redirect = { $origin } answered { $status }, a redirect, which is never followed: { $reply }
    .hint = If that address is right, put it in url.
webhook_failed-denied = { $origin } turned the request away with { $status }: { $reply }
    .hint = Check the secret and the secret headers, and that both clocks are right.
webhook_failed-missing = { $origin } answered { $status }, so it does not know the path: { $reply }
    .hint = Check the URL.
webhook_failed-throttled = { $origin } asked for a pause with { $status }: { $reply }
    .hint = Sending goes on by itself. If it lasts, lower concurrency, or set batch.
webhook_failed-status = { $origin } failed with { $status }: { $reply }
    .hint = See the receiver's log. Messages wait, and are sent again by themselves.
webhook_refused-message = The receiver refused the payload with { $status }: { $reply }
    .hint = Once the receiver or a transformer can deal with it, retry the message. Otherwise discard it.
webhook_refused-alone = The receiver refused it with { $status }, and has had no other since: { $reply }
    .hint = A wrong secret looks the same, so it is dead only once the receiver takes a later one.
webhook_refused-all = The receiver refuses every message with { $status }: { $reply }
    .hint = Check that it has the same secret, that both clocks are right, and that it expects this form of body. No message dies meanwhile.

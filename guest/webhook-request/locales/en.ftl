placeholder_unknown-request = The placeholder "{ $name }" names no part of the payload and no variable
    .hint = A field of the message is written as payload.{ $name }. A variable is declared in the application's variables.
placeholder_not_allowed-batch = One request holds many payloads, so "{ $name }" would have many values
    .hint = Remove batch, or remove the placeholder.
placeholder_invalid-missing = The payload has no value for "{ $name }", which the request needs
    .hint = Correct the source, or the placeholder. It reads the payload after any transformer.
placeholder_invalid-value = The value of "{ $name }" cannot go in the request: { $found }
    .hint = It must be a number, a boolean, or text of at most 2 KiB that is not blank. A URL takes neither "." nor "..", and a header takes no line break.

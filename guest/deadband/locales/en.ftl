config_invalid-deadband_field = A deadband needs the field that it compares
    .hint = Name it, as in field = "value".
config_invalid-band = Expected a number that is 0 or more, found { $found }
    .hint = Write by = 0.5, or a table by key: {"by = { default = 0.5, \"TT-101\" = 2 }"}.
config_invalid-band_table = The table has more levels than the deadband has keys
    .hint = Name the fields of the key in keys. Put a name that has dots in quotes: {"by = { \"Line1.Oven.Temp\" = 2 }"}.
config_invalid-deadband_time = Only at_least_every uses the time of a reading
    .hint = Add at_least_every, such as "15m", or remove time_field.
key_missing-deadband = The reading has no value for "{ $name }", which is a key of the deadband
    .hint = Correct the source, or keys. To leave such readings out, put a jq step with select before the deadband.
payload_invalid-deadband_field = The reading has no field "{ $name }", which the deadband needs
    .hint = Correct the source, or the name in the deadband's settings. To leave such readings out, put a jq step with select before the deadband.
value_invalid-deadband_time = "{ $name }" holds { $value }, which is not a date, ISO 8601 text or milliseconds since 1970
    .hint = Make a date of it in a jq step before the deadband, with date("seconds") or date("%d/%m/%Y %H:%M").

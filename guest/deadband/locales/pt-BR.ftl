config_invalid-deadband_field = Uma banda morta precisa do campo que ela compara
    .hint = Indique-o, como em field = "value".
config_invalid-band = Era esperado um número maior ou igual a 0; veio { $found }
    .hint = Escreva by = 0.5, ou uma tabela por chave: {"by = { default = 0.5, \"TT-101\" = 2 }"}.
config_invalid-band_table = A tabela tem mais níveis do que a banda morta tem campos de chave
    .hint = Indique os campos da chave em keys. Ponha entre aspas um nome que tenha pontos: {"by = { \"Line1.Oven.Temp\" = 2 }"}.
config_invalid-deadband_time = Só at_least_every usa o instante de uma leitura
    .hint = Acrescente at_least_every, como "15m", ou retire time_field.
key_missing-deadband = A leitura não tem valor para "{ $name }", que é uma chave da banda morta
    .hint = Corrija a origem, ou keys. Para deixar essas leituras de fora, ponha uma etapa jq com select antes da banda morta.
payload_invalid-deadband_field = A leitura não tem o campo "{ $name }", de que a banda morta precisa
    .hint = Corrija a origem, ou o nome nas configurações da banda morta. Para deixar essas leituras de fora, ponha uma etapa jq com select antes da banda morta.
value_invalid-deadband_time = "{ $name }" contém { $value }, que não é uma data, um texto ISO 8601 nem milissegundos desde 1970
    .hint = Converta-o em data em uma etapa jq antes da banda morta, com date("seconds") ou date("%d/%m/%Y %H:%M").

placeholder_unknown-request = O placeholder "{ $name }" não é parte do payload nem variável
    .hint = Um campo da mensagem se escreve payload.{ $name }. Uma variável se declara em variables, na aplicação.
placeholder_not_allowed-batch = Uma requisição leva vários payloads, então "{ $name }" teria vários valores
    .hint = Remova batch, ou remova o placeholder.
placeholder_invalid-missing = O payload não tem valor para "{ $name }", de que a requisição precisa
    .hint = Corrija a origem, ou o placeholder. Ele lê o payload depois dos transformadores.
placeholder_invalid-value = O valor de "{ $name }" não pode ir na requisição: { $found }
    .hint = Ele deve ser um número, um booleano, ou um texto de até 2 KiB que não esteja em branco. Uma URL não aceita "." nem "..", e um cabeçalho não aceita quebra de linha.

operator_forbidden-javascript = { $name } não é permitido: executa JavaScript no servidor do MongoDB
    .hint = Escreva a condição com operadores de consulta ou com $expr.
operator_forbidden-internal = { $name } não é permitido: operadores iniciados por $_ são internos do servidor
    .hint = Use um operador documentado.
stage_forbidden-writes = { $name } não é permitido: grava a partir de uma consulta
    .hint = Remova o estágio e encaminhe a Coleta a uma Entrega com deliver_to.
stage_forbidden-database = { $name } só pode indicar uma coleção do database da conexão
    .hint = Informe o nome da coleção como texto simples.
stage_forbidden-collection = O pipeline lê "{ $name }", que a aplicação não pode ler
    .hint = Inclua a coleção na lista read da aplicação. system.* e eclusa.* nunca são concedidas.
stage_forbidden-watch = { $name } não pode ficar no pipeline de um watch
    .hint = Use $match para escolher eventos, e $project, $set ou $unset para moldar o fullDocument deles.
stage_unknown = { $name } não é um estágio de agregação de leitura conhecido
    .hint = Confira a grafia, inclusive maiúsculas. Estágios que administram ou inspecionam o servidor não são permitidos.
config_invalid-pipeline = Um { $name } precisa ser um array de estágios, cada um deles um objeto com uma só chave
    .hint = Por exemplo: {"[{\"$match\": {\"tag\": \"TT101\"}}, {\"$sort\": {\"at\": 1}}]"}
config_invalid-update = Um update leva operadores de atualização, cada um com um objeto de campos; veio { $name }
    .hint = Por exemplo: {"{\"$set\": {\"processado\": true}}"}
post_collect_unsafe-identity = Com { $name }, o _id de um resultado pode não ser o de um documento gravado, e o comando pós-coleta marcaria o documento errado
    .hint = Mantenha o _id como está gravado, ou use marca d'água em vez de post_collect.
post_collect_unsafe-split = { $name } depois de $unwind pode descartar linhas de um documento que em seguida é marcado
    .hint = Mova { $name } para antes de $unwind, ou use o limit da Coleta.
limit_exceeded-depth = Um documento tem mais de { $name } níveis de aninhamento
    .hint = Reduza os níveis: o MongoDB não suporta mais que isso.
plugin_denied-malformed = O plugin enviou BSON malformado: { $name }
    .hint = Informe o autor do plugin.
plugin_denied-repeated = O plugin enviou um documento com a chave "{ $name }" repetida
    .hint = Informe o autor do plugin.
plugin_denied-option = O plugin enviou a opção "{ $name }", que é desconhecida ou tem o tipo errado
    .hint = Informe o autor do plugin; o pacote WIT lista as opções.
plugin_denied-filter = O plugin enviou um update cujo filtro não é uma igualdade de chaves, em { $name }
    .hint = Informe o autor do plugin: cada chave leva $eq e um valor que não seja nulo, array nem expressão regular.
plugin_denied-newer = O plugin enviou uma atualização com "newer" que não pode ser protegida, em { $name }
    .hint = Informe o autor do plugin: "newer" aceita um caminho com um valor, e a atualização só $set e $setOnInsert.
plugin_denied-collection = O plugin pediu "{ $name }", que a aplicação não pode ler
    .hint = Inclua a coleção na lista read da aplicação. system.* e eclusa.* nunca são concedidas.
watermark_not_date-holds = Em alguns documentos "{ $name }" guarda { $kind ->
        [date] uma data
        [string] texto
        [number] um número
        [objectId] um ObjectId
        [timestamp] um timestamp BSON
        [bool] um booleano
        [binData] dados binários
       *[object] um objeto
    }, e a marca d’água nunca casa com eles
    .hint = Mantenha um só tipo no campo. { $kind ->
        [date] Para seguir datas, escreva {"{\"$date\": \"{{last_run}}\"}"}
        [string] Para seguir datas em texto ISO 8601, escreva {"\"{{last_run}}\""}
        [number] Para seguir números, escreva {"{\"$numberLong\": \"{{last_run}}\"}"}
        [objectId] Para seguir ObjectIds, escreva {"{\"$oid\": \"{{last_run}}\"}"}
        [timestamp] Para seguir timestamps, escreva {"{\"$timestamp\": \"{{last_run}}\"}"}
       *[other] A marca d’água segue datas, texto ISO 8601, números, ObjectIds ou timestamps
    }.
watermark_not_date-text = "{ $name }" guarda o texto "{ $found }", que não se ordena como data; a marca d’água pode passar por documentos sem nunca entregá-los
    .hint = Grave datas no campo, ou texto com o ano primeiro, como 2026-03-01T08:00:00Z. Ou siga o _id, ou use post_collect. Se são poucos os documentos assim, corrija-os ou deixe-os de fora no filtro.
watermark_not_date-mixed = "{ $name }" guarda tanto "{ $found }" quanto "{ $other }", que não se ordenam juntos como datas; a marca d’água pode passar por documentos sem nunca entregá-los
    .hint = Faça todos os que gravam usarem uma só grafia e um só fuso, de preferência UTC. Depois colete o que pode ter ficado para trás, com: eclusa checkpoint reset APP/JOB --to DATA
service_lacks-deletes = { $server } não informa exclusões, e por isso este watch nunca entregará uma
    .hint = Faça quem grava marcar o documento em vez de excluí-lo. Para aceitar isso, acrescente ao pipeline: {"{\"$match\": {\"operationType\": {\"$ne\": \"delete\"}}}"}
service_lacks-event_pipelines = No { $server } o pipeline de um watch só pode filtrar por fullDocument, pois seus eventos não têm tipo e não aceitam outro estágio
    .hint = Mantenha só esses estágios $match, e dê forma aos documentos com o template da entrega ou um transformador.
service_lacks-pre_images = O servidor não consegue informar o documento anterior, e por isso before é sempre null
    .hint = Isso exige MongoDB 6.0 ou posterior. Retire pre_images.
field_name_invalid-replacement = O campo "{ $name }" começa com $, o que o servidor recusa no topo de uma substituição
    .hint = Renomeie o campo, na origem ou com um template.
plugin_denied-database = O plugin pediu um banco inteiro, o que só um espelho de banco pode fazer
    .hint = Informe o autor do plugin.

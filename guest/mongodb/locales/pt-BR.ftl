## Ao salvar

config_invalid-json = JSON inválido, na linha { $line }, coluna { $column }: { $cause }
    .hint = Escreva JSON estrito, não a sintaxe do shell: chaves, textos e placeholders entre aspas duplas retas, {"{\"$date\": \"2026-03-01\"}"} no lugar de ISODate(…) e {"{\"$oid\": \"…\"}"} no lugar de ObjectId(…).
config_invalid-typeset = O JSON tem aspas curvas ou um espaço não separável, na linha { $line }, coluna { $column }
    .hint = Digite ali aspas duplas retas e espaços comuns; editores de texto os substituem.
config_invalid-repeated = A chave "{ $name }" aparece duas vezes no mesmo objeto
    .hint = Junte as duas. Para duas condições no mesmo campo, ponha os dois operadores num só objeto, ou use $and.
config_invalid-object = Esperava um objeto JSON
    .hint = Por exemplo: {"{\"tag\": \"TT101\"}"}
config_invalid-wrapper = { value_invalid-wrapper }
    .hint = { value_invalid-wrapper.hint }
config_invalid-number = { value_invalid-number }
    .hint = { value_invalid-number.hint }
config_invalid-find = Um find não leva pipeline
    .hint = Defina operation = "aggregate", ou use filter, projection e sort.
config_invalid-aggregate = Um aggregate não leva { $name }
    .hint = No pipeline, esse trabalho é de $match, $project e $sort.
config_invalid-watch = Um watch não aceita { $name }
    .hint = Ele entrega cada mudança uma vez, em uma mensagem própria. Para escolhê-las ou moldá-las, dê a ele um pipeline.
config_invalid-copy = Só um watch faz uma cópia inicial
    .hint = Defina operation = "watch", ou remova copy_existing.
config_invalid-pre_images = Só um watch informa o documento anterior
    .hint = Defina operation = "watch", ou retire pre_images.
config_invalid-open_period = open_period não tem efeito sem period
    .hint = Acrescente period, como "1h", ou remova open_period.
config_invalid-period_watermark = Uma Coleta com period precisa de marca d'água em um único campo com datas, ObjectIds, timestamps ou texto ISO 8601. Números não têm períodos
    .hint = Compare esse campo com a marca d'água no primeiro $match, e em nenhum outro lugar: {"{\"at\": {\"$gt\": {\"$date\": \"{{ultimaExecucao}}\"}}}"}.
config_invalid-period_marks = Uma Coleta com period lê o documento toda vez que o período dele é entregue, e por isso não pode marcá-lo como lido
    .hint = Remova post_collect, ou period.
period_needed = O pipeline agrupa por uma chave feita de "{ $name }". Uma execução pode terminar no meio de um desses grupos, e cada parte passaria pelo total
    .hint = Acrescente { $keys } à Coleta, para que cada grupo venha inteiro. Para outros grupos, como turnos, dê em period o início de cada um como expressão cron, e agrupe por {"{\"$date\": \"{{period}}\"}"}.
period_needed-unknown = O pipeline agrupa por uma chave calculada de "{ $name }", e não há como saber onde cada grupo começa e termina. Cada parte de um grupo passaria pelo total
    .hint = Dê a duração de um grupo como period = "1h", ou o início de cada um como period = "0 6,14,22 * * *". Depois ponha {"{\"$date\": \"{{period}}\"}"} na chave.
config_invalid-envelope = O pipeline altera "{ $name }", de que toda mensagem de um watch é feita
    .hint = Altere apenas fullDocument e os caminhos dentro dele.
config_invalid-event = Um evento de mudança não tem o campo "{ $name }"
    .hint = O pipeline de um watch trabalha sobre eventos. Para um campo do documento, escreva fullDocument.{ $name }.
config_invalid-newer = "{ $name }" não serve para dizer qual mensagem é mais nova
    .hint = Indique um campo ou caminho do payload que cresça a cada mudança, como a data dela. Não pode ser _id, uma chave nem o campo de data da gravação.
config_invalid-newer_mode = newer_field não tem efeito neste modo
    .hint = Use mode = "upsert", "update" ou "replace", ou retire newer_field.
config_invalid-coalesce = Inserções não têm chave, e não há o que aglutinar
    .hint = Use mode = "upsert", "update" ou "replace", ou retire coalesce.
config_invalid-merge = Só upsert e update mesclam uma mensagem a um documento gravado
    .hint = Use um desses modos, ou retire merge.
config_invalid-no_match = Só update e delete podem não encontrar documento
    .hint = Use um desses modos, ou remova on_no_match.
config_invalid-operator = Um modelo não faz cálculos, então gravaria o operador "{ $name }" como dado
    .hint = Escreva o documento como ele deve ser gravado, e escolha a forma de gravar com mode. Calcule com jq, como em {"transformer = { jq = '.total = (.price * .count | round)' }"}.
config_invalid-wrapper_keys = "{ $name }" está ao lado de outras chaves, então seria gravado como dado e não como o seu tipo
    .hint = Coloque-o em um objeto só dele. As opções de uma data vão dentro dele: {"{\"$date\": {\"from\": \"{{payload.at}}\", \"format\": \"seconds\"}}"}.
config_invalid-expression = O marcador "{ $name }" contém uma expressão, e um marcador é só um caminho
    .hint = Escreva só o caminho, como payload.value. Dê um valor padrão ou calcule com jq, como em {"transformer = { jq = '.result = ("}{ $jq }{")' }"}. O pipeline de um coletor também pode, com $ifNull.
config_invalid-date_unit = { value_invalid-date_unit }
    .hint = { value_invalid-date_unit.hint }
config_invalid-date_from = As opções de um $date não dizem qual valor ler
    .hint = Indique-o com "from": {"{\"$date\": {\"from\": \"{{payload.at}}\", \"format\": \"seconds\"}}"}.
config_invalid-date_key = Um $date com from não tem a chave "{ $name }"
    .hint = As chaves dele são from, format e zone.
config_invalid-direction = A ordenação por "{ $name }" não tem um sentido válido
    .hint = Use 1 para crescente ou -1 para decrescente.
config_invalid-reserved = "{ $name }" é um placeholder embutido
    .hint = Dê outro nome ao parâmetro.
config_invalid-keys = Este modo precisa dos campos da chave
    .hint = Informe os campos do payload que identificam o documento, como keys = "linha, tag".
config_invalid-key = "{ $name }" não pode ser campo da chave
    .hint = Informe cada campo ou caminho (equip.id) uma só vez, com vírgulas entre eles e sem $ no início.
config_invalid-timestamp = "{ $name }" não pode ser o campo de data da gravação
    .hint = Use um campo do primeiro nível que não seja _id nem da chave, sem ponto e sem $ no início.
placeholder_in_field_name = O nome de campo "{ $name }" contém um placeholder
    .hint = Placeholders só representam valores. Escreva o nome do campo, ou crie uma tarefa para cada um. Para nomear um campo do payload por um valor, use jq: {"transformer = { jq = '{(.tag): .v}' }"}.
placeholder_not_allowed = O placeholder "{ $name }" está onde se espera um nome, um caminho ou uma opção
    .hint = Placeholders só representam valores. Escreva esse trecho por extenso.
placeholder_unknown = O placeholder "{ $name }" não é parâmetro nem variável
    .hint = Declare-o em parameters, na Coleta, ou em variables, na aplicação. Já vêm prontos ultimaExecucao, last_run e now nas Coletas, e payload nos modelos.
post_collect_unsafe-field = O comando pós-coleta altera "{ $name }", que a Coleta precisa intacto para saber onde parou
    .hint = Marque os documentos em um campo que não seja o _id nem o da marca d'água.

## Avisos

post_collect_not_repeatable = { $name } no comando pós-coleta não é seguro de repetir, e após uma falha pode rodar duas vezes num documento
    .hint = Prefira $set, $unset ou $addToSet.
post_collect_endless = Após o comando pós-coleta os documentos continuam casando com o filtro, e toda execução trará os mesmos
    .hint = Faça o filtro excluir o que foi marcado, como {"{\"processado\": {\"$ne\": true}}"}.
setting_ignored-keys = O modo { $mode } não usa campos da chave
    .hint = Remova-os, ou defina mode = "upsert" para casar com documentos existentes.
setting_ignored-look_back = Só uma Coleta com marca d'água faz busca retroativa
    .hint = Remova look_back, ou compare um campo com a marca d'água no filtro.
oldest_wins-late = O documento gravado não tem "{ $name }", e uma mensagem coletada com atraso sobrescreveria outra mais nova com as mesmas chaves
    .hint = Mantenha esse campo na projeção e no modelo, ou defina newer_field na Entrega.
look_back_limited-query = A consulta não dá aos documentos um lugar único no tempo, e um que seja gravado depois de a janela dele fechar nunca é coletado
    .hint = Compare um único campo com a marca d'água, no filtro ou no primeiro $match. Para aceitar o risco, defina look_back = "0s".
look_back_limited-gap = O servidor já não informa o que foi gravado desde a última execução, e um documento desse intervalo com atraso maior que look_back passa despercebido
    .hint = Os documentos dentro de look_back continuam sendo encontrados. Em um replica set, um oplog maior permite uma parada mais longa.
limit_reached = A execução parou no limite padrão de { $limit } documentos, e há mais que casam
    .hint = Defina limit, ou use marca d'água para que cada execução continue da anterior.
watermark_drops = Os documentos que { $name } descarta nunca virão, porque a marca d'água passa por eles
    .hint = Remova o estágio e use o limit da Coleta para conter a execução.
watermark_not_date-wrapper = A marca d'água é comparada como texto, e por isso não casa com nenhum campo que guarde datas
    .hint = A menos que o campo guarde texto ISO 8601, envolva o placeholder: {"{\"$date\": \"{{ultimaExecucao}}\"}"}.
watermark_not_date-overlap = A sobreposição é um tempo, mas os números da marca d’água não são tempos epoch; o checkpoint guarda todas as chaves, até o remember
    .hint = Dê a sobreposição nas unidades do próprio campo, como um número simples: overlap = 100.
query_cannot_run-window = A coleta roda em janelas de tempo, e "{ $name }" é seguido como número; toda execução vai falhar
    .hint = Siga um só campo, e use apenas estágios que tratam um documento por vez. Ou siga uma data, um ObjectId ou um timestamp.
query_cannot_run-time = Aqui "{ $name }" vale uma data, que não cabe em { $wrapper }; toda execução vai falhar
    .hint = A marca d’água só assume outro tipo como $gt ou $gte de um campo, no filtro ou no $match inicial, fora de $or. Nos outros lugares, envolva-a em $date.
query_cannot_run-wrapper = { $wrapper } recebe uma estrutura, que "{ $name }" não pode fornecer; toda execução vai falhar
    .hint = Escreva a estrutura por extenso, com um placeholder em cada valor.
query_cannot_run-list = "{ $name }" está onde se espera uma lista e não contém uma, ou contém um null; uma execução com esse valor vai falhar
    .hint = Dê-lhe um array de valores, como ["TT101", "TT102"].
query_cannot_run-operand = { $name } recebe { $kind ->
        [array] um array escrito
       *[object] um objeto escrito
    } por extenso; toda execução vai falhar
    .hint = Escreva-o por extenso, com placeholders nos valores. Só $in, $nin e $all recebem uma lista inteira de um placeholder.
query_cannot_run-operator = O servidor não tem o operador { $name } nesta posição do filtro; toda execução vai falhar
    .hint = Confira a grafia, e que a comparação esteja sob um campo: {"{\"valor\": {\"$gt\": 7}}"}.
query_cannot_run-projection = A projeção inclui e exclui campos ao mesmo tempo; toda execução vai falhar
    .hint = Cite só os campos a manter, ou só os que ficam de fora. Apenas o _id pode destoar.
shard_key_needed-copy = O servidor não informa a este usuário a shard key de "{ $name }"; à chave de um documento copiado falta o que a de uma alteração tem
    .hint = Informe a chave na coleta, como host.shard_key = ["site"], ou como ["_id"] se a coleção não é particionada.
document_set_aside-gone = { $count } documento(s) postos de lado não existem mais ou não casam mais com a coleta, e não foram coletados
    .hint = Nada a fazer, se foram removidos de propósito. Senão, veja na origem o que houve com eles.
config_invalid-overlap = A sobreposição de uma marca d’água numérica não pode ser negativa nem infinita
    .hint = Informe quanto abaixo do maior número um documento ainda pode chegar, como 100.
watermark_not_date-absent = O campo de data "{ $name }" não existe em nenhum documento
    .hint = Confira o nome do campo no filtro, inclusive maiúsculas e minúsculas.
watermark_overflow = Mais de { $remember } documentos têm a data mais recente ou estão dentro do overlap; um que chegue atrasado entre os mais antigos deles ficaria de fora
    .hint = Aumente remember, ou encurte overlap.
watermark_unbounded = Aqui a janela não tem limite superior, e os documentos mais novos podem voltar na próxima execução
    .hint = Junto da marca d'água, compare o campo também por $lte com {"{\"$date\": \"{{now}}\"}"}.
watermark_future = Mais de { $remember } documentos têm data no futuro, e o checkpoint cresce com cada um
    .hint = Acerte o relógio ou o fuso horário de quem os grava.
watermark_restarted = A Coleta passou a rodar em janelas, a partir de { $from }; documentos já coletados depois desse instante entram também nesta janela
    .hint = Nada a fazer, a menos que o destino não possa contá-los de novo.

## Ao executar

parameter_invalid-wrapper = { value_invalid-wrapper }
    .hint = { value_invalid-wrapper.hint }
parameter_invalid-number = { value_invalid-number }
    .hint = { value_invalid-number.hint }
parameter_invalid-path = O valor de "{ $name }" começa com $, o que o servidor poderia ler como um campo nesse estágio
    .hint = Informe um valor que não comece com $.
limit_exceeded-window = A janela tem mais de { $limit } resultados, e a marca d'água fica onde estava
    .hint = Aumente limit, ou comece mais tarde com: eclusa checkpoint reset { $job } --to DATA
document_too_late = O documento tem o valor { $value } na marca d'água, e foi gravado com atraso maior que look_back
    .hint = Se o destino ainda deve recebê-lo, tente-o de novo como está. Aumente look_back se esses atrasos forem comuns.
source_replaced-ids = "{ $name }" foi criada de novo com outros _id. { $count } documento(s) têm os mesmos horários dos que já foram coletados, e foram tomados por eles
    .hint = Isso é o certo depois de uma reconstrução com $out. Se forem outros documentos, colete-os com: eclusa checkpoint reset { $job } --to DATA
job_busy-window = Documentos entraram ou saíram de uma janela grande enquanto ela era lida, e nada foi confirmado
    .hint = Execute de novo. O agendamento faz isso sozinho.
post_collect_endless-matches = Um documento ainda casa com a consulta depois de o comando pós-coleta gravar "{ $name }"; ele voltaria sempre e deixaria os outros esperando
    .hint = Faça o filtro excluir exatamente o que o comando grava, com o mesmo tipo: true não é "true". A Coleta então continua sozinha.
limit_exceeded-single = A mensagem única passaria do limite de { $bytes } bytes
    .hint = Reduza limit, projete menos campos, use result = "per-document" ou aumente limits.message.
index_needed = O servidor recusou a varredura na ordem da marca d'água: { $cause }
    .hint = Crie o índice: { $command }
checkpoint_mismatch-state = O checkpoint não serve para o modo como esta Coleta lê
    .hint = Recomece com: eclusa checkpoint reset APP/TAREFA --to DATA
watermark_not_date-array = "{ $name }" é um array ou está dentro de um; o documento não tem uma posição única na ordem da marca d’água
    .hint = Grave um só valor no campo, ou deixe esses documentos de fora no filtro.
checkpoint_mismatch-start = A coleta deve começar em { $found }, o que não combina com o que a marca d’água segue
    .hint = Dê um valor do tipo do próprio campo, com: eclusa checkpoint reset APP/JOB --to VALOR
parameter_invalid-list = "{ $name }" está onde se espera uma lista, por isso precisa ser um array sem nenhum null
    .hint = Informe os parâmetros em JSON, como {"{\"tags\": [\"TT101\", \"TT102\"]}"}. No terminal isso exige --params, pois --param só fornece texto.
document_invalid-stamp = O campo "{ $name }" da marca d’água tem texto que não é UTF-8
    .hint = Corrija esse documento.
document_invalid-id = O _id de um documento tem texto que não é UTF-8, e nenhuma consulta consegue indicá-lo
    .hint = Grave o documento de novo, com um _id válido.
document_invalid-lookalike = O documento contém dados na forma de um invólucro de Extended JSON, e uma cópia fica com esse tipo no lugar deles
    .hint = Grave o valor com o tipo que ele representa, ou sob um nome que não comece com $.
payload_not_object-array = Payload para Entrega MongoDB precisa ser um objeto JSON; veio um array de objetos
    .hint = Defina mode = "insert-many" para gravar cada item, ou colete com result = "per-document". Em outro modo, divida-o com jq: {"transformer = { jq = '.[]' }"}.
key_missing = Campo(s) da chave de upsert sem valor: { $keys }
    .hint = Nada foi gravado, de propósito. Corrija a origem ou o Transformador.
newer_field_invalid = "{ $name }" não tem data, número nem texto, e a mensagem não pode ser distinguida de uma mais antiga
    .hint = Nada foi gravado, de propósito. Corrija a origem, ou newer_field.
newer_field_invalid-year_last = "{ $name }" contém "{ $value }", uma data que começa pelo dia ou pelo mês, e um texto assim não se ordena como data
    .hint = Converta-o em data no modelo, como em {"{\"$date\": {\"from\": \"{{payload.at}}\", \"format\": \"%d/%m/%Y %H:%M:%S\"}}"}. Depois reenvie a mensagem.
key_invalid = A chave "{ $name }" contém um array, uma expressão regular ou um operador, e poderia casar com o documento errado
    .hint = Envie um valor simples na chave.
field_name_invalid-path = O campo "{ $name }" seria lido como caminho ou operador
    .hint = Em upsert e update, um nome do primeiro nível, ou qualquer nome com merge = "deep", não pode ser vazio, conter ponto nem começar com $. Use insert, ou renomeie-o com jq, como em {"transformer = { jq = 'with_entries(.key |= gsub(\"[.$]\"; \"_\"))' }"}.
template_value_missing = A mensagem não tem valor para "{ $name }"
    .hint = Corrija a origem, ou o caminho no modelo. O jq pode dar um valor padrão, como em {"transformer = { jq = '"}{ $jq }{" //= 0' }"}. Ele também lê um nome que tem pontos: {"{v: .\"Line1.Oven.Temp\"}"}.
payload_invalid-event = O payload não é uma mensagem de watch: { $name } está ausente, ou não é válido
    .hint = Um espelho recebe as mensagens de um coletor com operation = "watch", cujo pipeline mantém fullDocument.
key_invalid-mirror = O documento tem um "{ $name }" diferente do de sua chave, e nenhuma mudança posterior encontraria a cópia
    .hint = Deixe esse campo fora do template e do pipeline; o espelho o acrescenta. Para o tipo dele, defina format = "ejson" no coletor.
pre_images_missing = O servidor não tinha o documento anterior de algumas mudanças, e por isso o before delas é null
    .hint = Faça a coleção guardá-los, no mongosh: db.runCommand({"{"}collMod: { $name }, changeStreamPreAndPostImages: {"{enabled: true}}"})
pre_images_missing-large = O documento { $key } é grande demais para caber num evento antes e depois da mudança, e por isso before é null nessa mensagem
    .hint = A mudança em si foi repassada. Os dois estados juntos precisam caber em 16 MB.
verify_unsupported-no_id = Uma linha não tem _id, e por isso não poderia ser relida
    .hint = Só uma origem cujas linhas têm _id pode ser verificada.
history_lost-recopy = O oplog passou da posição do espelho, e por isso ele copia tudo de novo e remove o que foi excluído nesse intervalo
    .hint = Não é preciso fazer nada. Um oplog maior deixa um espelho ficar parado por mais tempo.
job_busy-dropped = A coleção "{ $name }" foi excluída enquanto era verificada
    .hint = Verifique de novo.
config_invalid-origin = Só o modo "mirror" tem origin
    .hint = Remova origin, ou defina mode = "mirror".

## Leitura da configuração

config_invalid-unreadable = Não foi possível ler { $path }: { $cause }
    .hint = Confira o caminho e as permissões.
config_invalid-encoding = { $path } não é texto UTF-8, a partir da linha { $line }
    .hint = Salve o arquivo como UTF-8. UTF-16 também serve, com marca de ordem de bytes (BOM).
config_invalid-toml = TOML inválido na linha { $line }, coluna { $column }: { $cause }
    .hint = Ponha texto entre aspas retas, e JSON ou caminho do Windows entre aspas simples.
config_invalid-json = JSON inválido na linha { $line }, coluna { $column }: { $cause }
    .hint = Escreva JSON estrito: aspas duplas, sem comentários e sem vírgula após o último item.
config_invalid-typography = A linha { $line } tem aspas curvas ou espaço não separável, e não pode ser lida na coluna { $column }
    .hint = Digite aspas retas e espaços comuns; os editores de texto os substituem.
config_invalid-repeated = A chave "{ $name }" aparece duas vezes no mesmo objeto, na linha { $line }
    .hint = Mantenha só a correta.
config_invalid-table = Esperava uma tabela de chaves, mas veio { $found }
    .hint = Escreva um objeto com chaves e valores (em TOML, uma tabela).
config_invalid-text = Esperava texto, mas veio { $found }
    .hint = Ponha o valor entre aspas.
config_invalid-flag = Esperava true ou false, mas veio { $found }
    .hint = Escreva true ou false.
config_invalid-integer = Esperava um número inteiro de { $min } a { $max }, mas veio { $found }
    .hint = Escreva só os algarismos, sem separador nem unidade.
config_invalid-duration = Esperava uma duração, mas veio { $found }
    .hint = Escreva o número com a unidade, como "500ms", "30s", "5m" ou "1h 30m".
config_invalid-size = Esperava um tamanho de { $min } a { $max }, mas veio { $found }
    .hint = Escreva o número com a unidade, como "64KiB" ou "256MiB".
config_invalid-choice = { $found } não é uma das opções
    .hint = Use uma destas: { $choices }.
config_invalid-names = Esperava nomes, mas veio { $found }
    .hint = Escreva "a, b" ou ["a", "b"].
config_invalid-version = Esperava uma versão, mas veio { $found }
    .hint = Escreva três números entre aspas, como "1.2.0".
config_invalid-name = "{ $name }" não serve como nome
    .hint = Use até 100 letras, algarismos, pontos, hifens e sublinhados, começando por letra ou algarismo.
config_invalid-missing = A chave "{ $name }" é obrigatória
    .hint = Acrescente-a.
config_invalid-misspelt = Chave desconhecida: "{ $name }"
    .hint = Você quis dizer "{ $near }"?
config_invalid-unknown = Chave desconhecida: "{ $name }"
    .hint = As chaves aqui são: { $known }.
config_invalid-path = "{ $name }" não é o caminho de um campo
    .hint = Escreva só os nomes, sem $, chaves nem direção, como "site" ou "equip.id". Separe vários com vírgulas.
config_invalid-version_field = Só o comando pós-coleta olha para uma versão
    .hint = Dê um post_collect à coleta, ou remova host.version_field.
config_invalid-mark = Só uma atualização pós-coleta pode esperar pela entrega
    .hint = Defina post_collect na tarefa, ou remova host.mark.
config_invalid-allow_delete = A entrega exclui documentos, e a tarefa não permite isso
    .hint = Acrescente host.allow_delete = true à entrega.
config_invalid-lookup = O plugin consulta documentos em "{ $name }", e a tarefa não permite isso
    .hint = Inclua host.lookup = ["{ $name }"] na entrega.
config_invalid-scope = "{ $name }" não indica uma aplicação nem uma tarefa
    .hint = Escreva APLICAÇÃO ou APLICAÇÃO/TAREFA, uma para cada escopo.
config_invalid-admin_scope = Um token de admin não tem escopo, pois quem edita uma tarefa pode indicar qualquer conexão
    .hint = Omita o escopo, ou use o papel operate.
config_invalid-lifetime = Um token não pode durar tempo nenhum, nem além do calendário
    .hint = Escreva um prazo como 90d, ou nenhum para um token que não expira.
config_invalid-pause = A conexão "{ $name }" não pode ser pausada
    .hint = Pause as aplicações que a usam.
config_invalid-verify_every = Só um coletor com deliver_to, e sem post_collect, pode ser verificado
    .hint = Retire host.verify_every.
config_invalid-both = { $name } e { $other } não podem ser usados juntos
    .hint = Mantenha só um deles.
config_invalid-reference = { $cause }
    .hint = { $advice }

## Aplicações, coletas e entregas

config_invalid-collection = "{ $name }" não pode ser usado como coleção
    .hint = Use um nome sem $ e que não comece com "system." nem "eclusa.".
config_invalid-ungranted = A aplicação não pode ler "{ $name }"
    .hint = Inclua a coleção na lista read da aplicação.
config_invalid-no_default = A coleta é agendada, mas o parâmetro "{ $name }" não tem valor padrão
    .hint = Crie na aplicação uma variável com esse nome, ou remova every ou cron.
config_invalid-cron = Expressão cron inválida: { $cause }
    .hint = Escreva minuto, hora, dia, mês e dia da semana, como "*/5 * * * *". Os segundos podem vir antes.
config_invalid-zone = Fuso horário desconhecido: "{ $name }"
    .hint = Use um nome da IANA, como "America/Sao_Paulo". O sistema precisa ter os dados de fusos horários.
config_invalid-zone_alone = Um fuso horário não tem efeito sem cron ou period
    .hint = Acrescente um dos dois, ou remova time_zone.
config_invalid-period = "{ $found }" não é uma duração nem uma expressão cron
    .hint = Escreva a duração do período, como "1h" ou "1d", ou o início de cada período, como "0 6,14,22 * * *".
config_invalid-date_pattern = O padrão "{ $pattern }" não consegue ler uma data
    .hint = Informe ao menos o ano, o mês e o dia, como em "%d/%m/%Y %H:%M". %I precisa de %p, e o nome de um fuso não pode ser lido: use %z, ou a chave zone.
oldest_wins = A coleta emite do mais novo para o mais antigo e { $name } mantém essa ordem; em cada chave, ficaria o valor mais antigo
    .hint = Ordene de forma crescente, ou remova a ordenação.
types_lost = O coletor entrega ObjectIds, datas e decimais como texto, e por isso { $name } os grava como texto
    .hint = Defina format = "ejson" no coletor, que preserva todos os tipos.
inserts_repeat = A consulta traz os mesmos documentos a cada execução, e { $name } os insere todas as vezes
    .hint = Dê ao coletor uma marca d'água ou post_collect, ou use mode = "upsert".
copy_drifts-events = As mensagens do coletor são eventos de mudança, que { $name } toma por documentos, e por isso nenhum campo removido e nenhuma exclusão é aplicada
    .hint = Para manter uma cópia, use mode = "mirror".
copy_drifts-no_events = { $name } aplica os eventos de um watch, e este coletor não os produz
    .hint = Defina operation = "watch", ou use mode = "replace".
copy_drifts-partial = O $match do watch descarta algumas mudanças, e por isso um documento que deixa de corresponder, ou é excluído, pode ficar em { $name } como estava
    .hint = Filtre só por documentKey, ou deixe que eclusa verify --repair remova esses documentos.
copy_drifts-uncopied = Os documentos que a origem já tem nunca chegam a { $name }, a menos que mudem
    .hint = Defina copy_existing = true no coletor.
setting_ignored-version = { $plugin } continua na versão { $version }, adotada depois de o arquivo indicar { $asked }
    .hint = Atualize o arquivo, ou volte com: eclusa plugin use { $application } { $plugin }@{ $asked }
messages_stranded = { $job } foi removida, mas { $count } mensagens dela continuam na fila de saída
    .hint = Elas seguem se ela for salva de novo. Para descartá-las: { $states ->
        [pending] eclusa message discard --job { $job } --state pending
        [dead] eclusa message discard --job { $job } --state dead
       *[both] eclusa message discard --job { $job } --state pending, e eclusa message discard --job { $job } --state dead
    }
job_removed = { $job } é removida, pois sua aplicação é salva sem ela
    .hint = Para manter uma tarefa, informe-a junto com a aplicação. Para mudar só uma tarefa, salve essa tarefa.
job_never_runs = { $job } não tem agenda, e nada a executará a menos que alguém peça
    .hint = Acrescente every ou cron, ou execute-a com: eclusa collect { $job }
job_overdue = { $job } tem trabalho vencido, e nenhum processo está servindo
    .hint = Inicie o serviço, "eclusa serve".
job_incomplete-dead = { $job } tem mensagens que falharam: { $count }
    .hint = Veja o motivo com "eclusa message causes --job { $job }", e reenvie-as ou descarte-as.
job_incomplete-parked = { $job } tem documentos que o servidor se recusou a marcar: { $count }
    .hint = Veja o motivo com "eclusa checkpoint show { $job }". Remova a causa, e então: eclusa checkpoint retry-owed { $job }
job_incomplete-undelivered = { $job } tem documentos sem marcação porque suas mensagens falharam: { $count }
    .hint = Veja o motivo com "eclusa message causes". Depois reenvie essas mensagens, ou descarte-as.
job_incomplete-set_aside = { $job } tem documentos postos de lado: { $count }
    .hint = Veja o motivo com "eclusa checkpoint set-aside { $job }". Corrija-os, e então: eclusa checkpoint retry-set-aside { $job }
job_incomplete-too_late = { $job } tem documentos gravados com atraso maior que look_back, que foram postos de lado: { $count }
    .hint = Veja-os com "eclusa checkpoint set-aside { $job }". Para coletá-los: eclusa checkpoint retry-set-aside { $job }
job_incomplete-differs = A última verificação de { $job } deixou documentos diferentes: { $count }
    .hint = Corrija-os com: eclusa verify { $job } --repair
in_use-connection = A conexão "{ $name }" é usada pela aplicação "{ $application }"
    .hint = Exclua antes a aplicação, ou aponte-a para outra conexão.
in_use-delivery = A entrega { $name } recebe as mensagens de { $job }
    .hint = Retire-a antes do deliver_to dessa coleta.
in_use-token = Já existe um token "{ $name }"
    .hint = Escolha outro nome, ou antes: eclusa token revoke { $name }
token_unconfirmed = Estes tokens podem ter sido revogados depois do backup, e são recusados até que um administrador os confirme: { $names }
    .hint = Para cada um que deve funcionar: eclusa token confirm NOME
revision_mismatch = O item mudou depois de ter sido lido
    .hint = Leia-o de novo e repita a alteração.
revision_mismatch-taken = O nome "{ $name }" já está em uso
    .hint = Escolha outro, ou altere o item que já o tem.
kind = { $kind ->
        [connection] a conexão
        [application] a aplicação
        [collector] a coleta
        [token] o token
        [webhook] o webhook
       *[delivery] a entrega
    }
not_found-near = Não existe { kind } "{ $name }"
    .hint = Você quis dizer "{ $near }"?
not_found-among = Não existe { kind } "{ $name }"
    .hint = Existem: { $known }.
not_found-none = Não existe { kind } "{ $name }", nem outra
    .hint = Confira o nome e a pasta de dados. Se deveria existir, salve antes.
not_found-job_name = "{ $name }" não identifica uma coleta nem uma entrega
    .hint = Escreva APLICAÇÃO/NOME, como planta/eventos.

## Conexões, ao salvar

uri_has_credentials = A URI contém credencial, e a URI aparece em listagens e exportações
    .hint = Informe só o endereço. Ponha o usuário em username e a senha em password (ou password_env), onde ela é cifrada e dispensa escape.
config_invalid-uri = URI do MongoDB inválida
    .hint = Escreva mongodb://host:27017 ou mongodb+srv://cluster0.example.net, sem usuário nem senha.
config_invalid-uri_option = A opção "{ $name }" da URI é desconhecida, ou seu valor é inválido
    .hint = Corrija-a ou remova-a.
config_invalid-uri_options = O driver recusa as opções da URI: { $cause }
    .hint = Corrija a uri da conexão.
config_invalid-uri_instead = A URI não pode definir "{ $name }"
    .hint = Remova-a da URI e use a chave { $key }.
config_invalid-uri_unsupported = A opção "{ $name }" da URI pede uma forma de autenticação sem suporte
    .hint = Use username e uma senha, ou client_certificate.
config_invalid-uri_proxy = A opção "{ $name }" da URI pede um proxy SOCKS, que não tem suporte
    .hint = Informe um endereço que esta máquina alcance diretamente, como a ponta local de um túnel.
config_invalid-uri_unacknowledged = Com w=0 o servidor não confirma as gravações, e uma perda passaria despercebida
    .hint = Remova w da URI, ou use w=1 ou w=majority.
config_invalid-uri_socket = A URI indica um arquivo de socket local
    .hint = Use host e porta em uri.
config_invalid-atlas_uri = O Atlas exige uma URI mongodb+srv://
    .hint = Copie o endereço em Connect, no Atlas, sem o usuário e a senha.
config_invalid-database = Nome de database inválido
    .hint = Use até 63 bytes, sem espaço, ponto, barra, aspas nem $.
config_invalid-tls_required = O serviço { $service } exige TLS
    .hint = Remova tls = false.
config_invalid-tls_off = Um certificado de cliente exige TLS
    .hint = Retire tls = false, ou o certificado.
config_invalid-ca_required = O DocumentDB exige o certificado da CA da Amazon
    .hint = Baixe global-bundle.pem da AWS e cole-o em ca_certificate (ou indique-o em ca_file).
config_invalid-ca = O texto não contém certificado, ou contém um danificado
    .hint = Cole a CA em formato PEM, de -----BEGIN CERTIFICATE----- a -----END CERTIFICATE-----, com as quebras de linha.
config_invalid-ca_private = O texto contém uma chave privada, que apareceria nas exportações
    .hint = Informe só o certificado da CA.
config_invalid-certificate = O texto não contém certificado de cliente, ou contém um danificado
    .hint = Informe-o em formato PEM, de -----BEGIN CERTIFICATE----- a -----END CERTIFICATE-----, com as quebras de linha. Converta um arquivo .pfx ou .p12 com: openssl pkcs12 -nodes -in ARQUIVO
config_invalid-no_certificate = A autenticação X.509, ou uma chave de cliente, exige um certificado de cliente
    .hint = Cole-o em client_certificate (ou indique-o em client_certificate_file).
config_invalid-client_key = O texto não contém chave privada, ou contém uma danificada
    .hint = Informe-a em formato PEM, com as linhas BEGIN e END e as quebras de linha.
config_invalid-client_key_encrypted = A chave privada está cifrada com uma frase secreta
    .hint = Decifre-a com: openssl pkey -in ARQUIVO. O Eclusa a guarda cifrada com sua própria chave.
config_invalid-client_key_other = A chave privada não é a do certificado de cliente
    .hint = Informe a chave para a qual o certificado foi emitido, e ponha esse certificado antes dos que o emitiram.
config_invalid-client_pair = O certificado de cliente e sua chave não podem ser usados: { $cause }
    .hint = Use um certificado X.509 versão 3, com chave RSA de 2048 bits ou mais, ou ECDSA ou Ed25519.
config_invalid-not_a_path = Esperava o caminho de um arquivo, veio texto PEM
    .hint = Ponha o texto em { $key }.
config_invalid-local = { $name } lê da própria máquina do servidor, e só vale em arquivo de configuração
    .hint = Envie o próprio valor, em { $key }.
config_invalid-environment = A variável de ambiente indicada em password_env não existe, ou está vazia
    .hint = Informe ali o nome da variável, não a senha, e exporte-a antes de aplicar.
config_invalid-uri_environment = A variável de ambiente que uri_env indica não está definida, ou está vazia
    .hint = Informe ali o nome da variável, e não a URI, e exporte-a antes de aplicar.
config_invalid-no_username = Há senha, mas não há usuário
    .hint = Acrescente username à conexão.
config_invalid-needless_password = A conexão se autentica com o certificado, e por isso não aceita senha
    .hint = Retire a senha. Para autenticar com ela, ponha em auth_database o database do usuário, e tire authMechanism da URI.
config_invalid-empty_password = A senha está vazia
    .hint = Digite-a quando solicitada, ou envie-a em uma linha pela entrada padrão.
password_in_file = O arquivo contém uma senha em texto puro
    .hint = Ela já está guardada cifrada. Retire-a do arquivo, ou use password_env.
password_in_file-client_key = O arquivo contém uma chave privada em texto puro
    .hint = Ela já está guardada cifrada. Retire-a do arquivo, ou use client_key_file.
password_missing = Não há senha guardada para este usuário nestes hosts
    .hint = Defina-a com: eclusa connection set-password { $name }
password_missing-client_key = Não há chave privada guardada para este certificado nestes hosts
    .hint = Salve a conexão de novo com client_key (ou client_key_file).
certificate_unverified = O certificado do servidor não é validado, e qualquer um no caminho pode se passar por ele
    .hint = Informe a CA em ca_certificate e remova verify_certificate = false.
setting_ignored-ca = O certificado da CA não é usado, pois o TLS está desligado
    .hint = Defina tls = true, ou remova o certificado.
setting_ignored-service = { $name } não se aplica ao serviço { $service }, e é ignorado
    .hint = Remova-o.
setting_ignored-uri = A opção "{ $name }" da URI é ignorada
    .hint = Use a chave { $key }.
setting_ignored-uuid = A opção "{ $name }" da URI é ignorada
    .hint = Retire-a. Um UUID é lido e gravado com os bytes e o subtipo que tem.
setting_ignored-revocation = A opção "{ $name }" da URI é ignorada
    .hint = Retire-a. A revogação do certificado do servidor nunca é verificada.
setting_ignored-compressor = A URI cita um compressor desconhecido, que é ignorado
    .hint = Use zstd, snappy ou zlib.

## Ao conectar

server_unreachable-silent = Nenhum nó respondeu dentro do tempo limite ({ $hosts }): { $cause }
    .hint = Confira o host e a porta, e se nenhum firewall descarta o tráfego no caminho.
server_unreachable-refused = Nenhum nó respondeu dentro do tempo limite ({ $hosts }): { $cause }
    .hint = O MongoDB está no ar ali? Se está, confira a porta, e se o bindIp dele inclui este endereço.
server_unreachable-name = Nenhum nó respondeu dentro do tempo limite ({ $hosts }): { $cause }
    .hint = Confira a grafia do nome do host, e se o DNS desta máquina o conhece.
server_unreachable-atlas = Nenhum nó respondeu dentro do tempo limite ({ $hosts }): { $cause }
    .hint = Inclua o IP público desta máquina na IP Access List do projeto no Atlas, em Network Access. A credencial não influi nisso.
server_unreachable-tls_off = Nenhum nó respondeu dentro do tempo limite ({ $hosts }): o servidor fechou a conexão
    .hint = Ele provavelmente exige TLS. Ligue o TLS com tls = true.
server_unreachable-tls_on = Nenhum nó respondeu dentro do tempo limite ({ $hosts }): o handshake TLS foi interrompido: { $cause }
    .hint = Se o servidor não usa TLS, defina tls = false. Se usa, confira se service está certo.
server_unreachable-replica_set = Nenhum nó respondeu dentro do tempo limite ({ $hosts }) como primário do replica set: { $cause }
    .hint = Confira replica_set, se há um primário, e se esta máquina alcança os membros pelos nomes que eles anunciam.
server_unreachable-dns = Não foi possível resolver os hosts da URI mongodb+srv://: { $cause }
    .hint = Confira o nome, e se o servidor DNS desta máquina responde a consultas SRV.
server_unreachable-dns_timeout = O DNS não respondeu pela URI mongodb+srv:// em { $ms } ms
    .hint = Confira o servidor DNS desta máquina.
server_unreachable-interrupted = O servidor interrompeu a operação: { $cause }
    .hint = Ele pode estar reiniciando ou elegendo um primário. Tente de novo; a fila de saída faz isso sozinha.
credential_refused-wrong = O MongoDB recusou a credencial de "{ $username }" no database de autenticação "{ $auth_database }"
    .hint = Confira a senha. Se estiver certa, o usuário deve ter sido criado em outro database: ajuste o Database de autenticação (auth_database).
credential_refused-needed = O MongoDB recusou a credencial: o servidor exige usuário, e a conexão não tem
    .hint = Informe username e uma senha.
credential_refused-no_password = A conexão tem usuário, mas não tem senha guardada
    .hint = Defina-a com: eclusa connection set-password NOME
credential_refused-no_client_key = A conexão tem certificado de cliente, mas não tem a chave dele guardada
    .hint = { password_missing-client_key.hint }
credential_refused-certificate = O MongoDB recusou a credencial do certificado de cliente
    .hint = Crie no database $external um usuário cujo nome seja o subject do certificado: openssl x509 -noout -subject -nameopt RFC2253 -in ARQUIVO
certificate_invalid-issuer = Erro de certificado TLS: o certificado do servidor não vem de uma CA confiável
    .hint = Cole o certificado da CA em ca_certificate (ou indique-o em ca_file). O DocumentDB exige o da Amazon.
certificate_invalid-name = Erro de certificado TLS: o certificado do servidor é de outro nome: { $cause }
    .hint = Use na URI um nome de host que conste no certificado.
certificate_invalid-client = Erro de certificado TLS: o servidor recusou o certificado de cliente: { $cause }
    .hint = Confira se o CAFile do servidor contém a CA que o assinou, e confira as datas dele.
certificate_invalid-wanted = Erro de certificado TLS: o servidor exige um certificado de cliente: { $cause }
    .hint = Cole-o em client_certificate (ou indique-o em client_certificate_file).
certificate_invalid-other = Erro de certificado TLS: { $cause }
    .hint = Confira a validade dele e o relógio desta máquina, e se ca_certificate contém a CA que o assinou.
server_too_old = O servidor fala o protocolo do MongoDB { $found }, e o driver exige { $needed } ou mais novo
    .hint = Atualize o servidor. No Cosmos DB, eleve a versão de servidor da conta para 5.0 ou mais; no DocumentDB, use o mecanismo 5.0 ou mais novo.
database_not_found = O database "{ $database }" não existe, ou não tem coleção que este usuário possa ver
    .hint = Confira database, inclusive maiúsculas e minúsculas, e os papéis do usuário.
collection_not_found = A coleção não existe no database: "{ $name }" em "{ $database }"
    .hint = Confira os dois nomes, inclusive maiúsculas e minúsculas. Não é falta de permissão.
permission_denied = Falta permissão ao usuário: { $cause }
    .hint = Conceda read em "{ $database }" para coletar, e readWrite para entregar ou rodar o comando pós-coleta.
retryable_writes_unsupported = O servidor recusa retryable writes
    .hint = Defina service como documentdb ou cosmos-db, o que desliga o recurso, ou use retry_writes = false.
timeout-operation = O servidor não respondeu em { $ms } ms
    .hint = Confira se a consulta ou as chaves têm índice, o que eclusa doctor faz. Depois confira a carga do servidor, ou aumente timeout_ms.
timeout-pool = Nenhuma conexão do pool ficou livre em { $ms } ms
    .hint = O servidor está lento ou travado. Se estiver só ocupado, aumente pool_size.
timeout-earlier = Uma atualização anterior na coleção não terminou após mais { $ms } ms
    .hint = As novas esperam por ela, para não serem sobrescritas. Confira se as chaves têm índice.
timeout-write_concern = O servidor não confirmou a gravação: { $cause }
    .hint = Confira os membros do replica set, e o w da URI.
timeout-shards = O change stream está parado em { $since }, à espera de um shard
    .hint = Confira se cada shard e os config servers têm primário e maioria, e se writePeriodicNoops está ligado. Nada se perde enquanto isso.
throttled = O servidor segue pedindo um ritmo menor: { $cause }
    .hint = No Cosmos DB, aumente a taxa provisionada ou ligue a repetição no servidor.
server_failed = O servidor não consegue fazer isso agora: { $cause }
    .hint = Confira o log e o espaço livre dele.
server_failed-quota = O cluster atingiu um limite do seu plano: { $cause }
    .hint = Apague dados ou coleções desnecessários, ou passe para um plano maior.
server_failed-collection = O servidor não faz isso com uma view ou uma série temporal: { $cause }
    .hint = Nada grava em uma view, e uma série temporal só aceita inserções. Troque a coleção da tarefa, ou o modo dela.
server_failed-unexplained = O servidor recusou a gravação com o código { $server_code }, que não diz de quem é a falha: { $cause }
    .hint = Confira o log do servidor, e se todos os shards estão no ar. Depois confira o payload.
query_refused = O servidor recusou o comando: { $cause }
    .hint = Corrija a configuração conforme a mensagem do servidor.
query_refused-unsupported = O servidor não tem algo que lhe foi pedido: { $cause }
    .hint = Escreva a tarefa sem isso, e confira se o service da conexão está certo.
service_lacks-operators = { $server } não tem { $names }, e por isso recusará a consulta desta tarefa
    .hint = Escreva a consulta sem isso.
service_lacks-clock = { $server } não informa seu relógio, pelo qual se guiam a marca d'água e o placeholder now
    .hint = Confira se nenhum proxy retira localTime da resposta dele ao hello.
collection_unfit-view = "{ $name }" é uma view, e nada pode ser gravado nela
    .hint = Indique a coleção que está por baixo dela. Para coletar da própria view, use uma marca d'água em vez de post_collect.
collection_unfit-timeseries = "{ $name }" é uma série temporal, cujos documentos não podem ser atualizados um a um
    .hint = Entregue nela com mode = "insert", e colete dela por marca d'água em vez de post_collect.
collection_unfit-replay = "{ $name }" é uma série temporal, onde um replay gravaria cada documento uma segunda vez
    .hint = Exclua os documentos errados, e envie seus payloads de novo como novas mensagens.
write_unsafe-uri = A URI tem w={ $nodes }, e por isso uma eleição pode desfazer uma gravação que o servidor confirmou
    .hint = Ponha w=majority na URI.
write_unsafe-journal = O servidor confirma uma gravação antes de ela estar no disco, e nenhum outro nó a tem, de modo que uma queda pode desfazê-la
    .hint = Ponha journal=true na URI.

## Segredos

secret_key_missing = Falta a chave que cifra as senhas guardadas: { $path }
    .hint = Restaure o arquivo, ou defina ECLUSA_KEY. Se ela se perdeu, ponha ali uma nova (openssl rand -hex 32) e defina cada senha de novo.
secret_key_wrong-form = A chave das senhas não tem 64 dígitos hexadecimais
    .hint = Confira ECLUSA_KEY ou o arquivo da chave. Para gerar uma nova: openssl rand -hex 32
secret_key_wrong-other = Uma senha guardada foi cifrada com a chave de id { $expected }, e a chave em uso tem id { $found }
    .hint = Use a chave certa, ou defina essa senha de novo. A senha guardada está intacta.
secret_key_wrong-damaged = A senha guardada está danificada
    .hint = Defina-a de novo com: eclusa connection set-password NOME
secret_exposed = Outros usuários podem ler ou alterar { $path }
    .hint = Torne-o privado: chmod 600 { $path }
folder_exposed = { $path } guarda código que o Eclusa executa, e é de outro usuário ou outros podem gravar nela
    .hint = Execute como o dono dela, e torne-a privada: chmod 700 { $path }

## Coleta

parameter_missing = Parâmetro(s) sem valor: { $names }
    .hint = Informe para cada um um valor que não seja null, ou crie uma variável de mesmo nome como padrão.
parameter_invalid-undeclared = A coleta não tem o parâmetro "{ $name }"
    .hint = Confira o nome, ou inclua-o em parameters da coleta: [{ $declared }].
parameter_invalid-json = Não foi possível ler os parâmetros: { $cause }
    .hint = Informe um objeto JSON, entre aspas simples no shell.
parameter_invalid-repeated = O parâmetro "{ $name }" foi informado duas vezes
    .hint = Mantenha só o valor correto.
checkpoint_mismatch-moved = O checkpoint foi gravado para { $was }, e a coleta agora tem { $is }
    .hint = Recomece com "eclusa checkpoint reset { $job }" ou, se os dados são os mesmos, continue com "eclusa checkpoint keep { $job }".
checkpoint_mismatch-foreseen = { $job } vai parar na próxima execução: { $cause }
    .hint = { $advice }
usage_invalid-start = Esta coleta não pode começar em "{ $found }"
    .hint = Escreva { $kind ->
        [number] um número, como 41000; ou, se o campo guarda tempos epoch, uma data
        [objectId] um ObjectId com 24 dígitos hexadecimais, ou uma data
        [timestamp] SEGUNDOS:INCREMENTO, ou uma data
       *[date] uma data
    }: 2026-03-01, "2026-03-01 08:00" ou 2026-03-01T08:00:00-03:00.
majority_stalled = A maioria dos nós do servidor não está confirmando as gravações; os documentos mais novos ainda podem sofrer rollback e por isso não são coletados
    .hint = Traga de volta o nó ausente: com um árbitro, basta um secundário fora para causar isso. Ou dê a esse nó votes: 0 e priority: 0. Ou aceite o risco nesta coleta, com host.read_concern = "local". Nada se perde enquanto isso.
shard_key_needed-unknown = O servidor não informa a este usuário a shard key de "{ $name }"; os documentos são distinguidos só pelo _id, que pode se repetir
    .hint = Informe a chave na coleta, como host.shard_key = ["site"], ou como ["_id"] se a coleção não é particionada. Ou permita ao usuário o find em config.collections.
shard_key_needed-repeats = Mais de um documento de "{ $name }" tem o _id { $id }, e o servidor não informa a shard key a este usuário; o comando pós-coleta poderia marcar o documento errado
    .hint = { shard_key_needed-unknown.hint }
shard_key_needed-mark = Mais de um documento tem este _id, e a shard key não era conhecida quando ele foi entregue
    .hint = Defina host.shard_key, se a coleta não o tem, e use discard-owed. Virão todos os documentos não marcados com este _id, um deles pela segunda vez.
version_field_missing = Nenhum dos documentos entregues tem "{ $name }"; uma alteração entre a leitura e a marcação passaria despercebida
    .hint = Confira o nome do campo, e faça quem grava os documentos alterá-lo a cada update.
document_invalid-key = O _id, a shard key ou a versão do documento tem texto que não é UTF-8, e nenhum update consegue indicá-lo
    .hint = Grave o documento de novo, com texto válido ali.
document_set_aside-some = { $count } documento(s) não puderam ser entregues e foram postos de lado. O primeiro é { $key }: { $cause }
    .hint = { $advice } Depois rode: eclusa checkpoint retry-set-aside { $job }
document_set_aside-many = Mais de { $count } documentos seriam postos de lado, por isso a coleta parou
    .hint = Veja o motivo com "eclusa checkpoint set-aside { $job }". Corrija os documentos ou a coleta, e use "eclusa checkpoint retry-set-aside { $job }" ou "eclusa checkpoint discard-set-aside { $job }".
post_collect_owed-failed = O comando pós-coleta continua pendente: { $cause }
    .hint = { $advice } As mensagens foram repassadas; { $job } executa o comando antes de ler de novo.
post_collect_owed-elsewhere = Há um comando pós-coleta pendente em { $place }, e a coleta agora aponta para outro lugar
    .hint = Aponte-a de volta por uma execução, ou desista do comando com: eclusa checkpoint discard-owed { $job }
post_collect_parked-some = { $count } documento(s) não puderam ser marcados, e não serão lidos de novo: { $cause }
    .hint = Elimine a causa e execute: eclusa checkpoint retry-owed { $job }
post_collect_endless-seen = Os mesmos documentos voltaram após o comando pós-coleta, e os seguintes nunca virão
    .hint = Faça o filtro excluir exatamente o que o comando grava.
post_collect_parked-many = { $count } documentos aguardam marcação, mais do que uma consulta consegue excluir
    .hint = Veja o motivo com "eclusa checkpoint show { $job }", e use "eclusa checkpoint retry-owed { $job }" ou "eclusa checkpoint discard-owed { $job }".
post_collect_parked-dead = A mensagem { $id } dele falhou
    .hint = "eclusa message retry { $id }" a envia de novo. Descartá-la faz o documento ser coletado outra vez, ou marcado, se você pedir.
post_collect_waiting = { $job } não lê mais até que parte das suas mensagens seja entregue, pois { $count } documentos esperam por isso para ser marcados
    .hint = Nada se perde, e a coleta continua sozinha. Se demorar, veja o que retém as mensagens com: eclusa status
history_lost = O servidor não consegue mais informar as mudanças de "{ $name }" desde o checkpoint: { $cause }
    .hint = Nada é pulado automaticamente. "eclusa checkpoint reset APP/TAREFA" recomeça de agora, com nova cópia se copy_existing estiver definido. Um oplog maior permite uma parada mais longa.
source_replaced-collection = A coleção "{ $name }" foi removida e criada de novo, e o checkpoint poderia esconder documentos dela
    .hint = Leia-a desde o início com "eclusa checkpoint reset { $job }". Se ela tem os mesmos documentos de antes, continue com "eclusa checkpoint keep { $job }".
source_replaced-restored = O servidor de "{ $name }" foi restaurado de uma cópia mais antiga, e documentos já repassados podem não estar mais nele
    .hint = Compare os destinos com a origem. Se a coleta parou, recomece com "eclusa checkpoint reset { $job } --to VALUE", ou continue com "eclusa checkpoint keep { $job }".
source_replaced-stream = O servidor de "{ $name }" foi restaurado de uma cópia mais antiga, e perdeu mudanças que esta coleta já repassou
    .hint = Primeiro salve dos destinos o que a origem perdeu. Depois recomece com "eclusa checkpoint reset { $job }", e iguale um espelho com "eclusa verify { $job } --repair".
source_replaced-marks = Há um comando pós-coleta pendente em "{ $name }", que foi removida e criada de novo, e ele poderia marcar documentos que nunca foram repassados
    .hint = Desista do comando com: eclusa checkpoint discard-owed { $job }
post_images_advised = "{ $name }" não guarda post-images, e este watch perde um update se o documento mudar de novo ou for removido antes de ser lido
    .hint = Faça a coleção guardá-las, no mongosh: { $command }
look_back_limited-source = "{ $name }" não informa o que foi gravado por último, e um documento com atraso maior que look_back passa despercebido
    .hint = Defina look_back acima do maior atraso de quem grava. Só uma coleção comum, sem shards, no MongoDB ou no Atlas, informa documentos mais atrasados.
watch_ended = A coleção "{ $name }" foi excluída ou renomeada, o que encerra o change stream dela
    .hint = Todas as mudanças anteriores foram entregues. Quando ela existir de novo, "eclusa checkpoint reset APP/TAREFA" recomeça dali, com nova cópia se copy_existing estiver definido.
watch_unsupported-standalone = Um servidor standalone não tem change streams
    .hint = Inicie-o com --replSet e execute rs.initiate(); basta um nó. Ou colete por marca d'água.
watch_unsupported-other = O servidor não tem change stream para "{ $name }": { $cause }
    .hint = Views, séries temporais e clusters elásticos do DocumentDB não têm. Colete por marca d'água.
watch_unsupported-kind = "{ $name }" é uma view ou uma série temporal, e nenhuma tem change stream
    .hint = Observe a coleção que está por baixo da view, ou colete por marca d'água.
watch_unsupported-disabled = Os change streams não estão habilitados para "{ $name }"
    .hint = Habilite-os no mongosh, como administrador: { $command }
watch_unsupported-token = O servidor abriu um change stream, mas não deu um token para o início dele
    .hint = Sem ele, mudanças poderiam se perder. Colete por marca d'água.
watch_on_demand = A coleta não tem agenda, e por isso só entrega as mudanças quando é chamada
    .hint = Para que o "eclusa serve" as acompanhe sem pausa, acrescente every = "1s".
index_needed-advice = Nenhum índice de "{ $name }" atende a esta tarefa, e o servidor varre ou ordena a coleção para ela
    .hint = No mongosh: { $command }
index_needed-unfit = O índice de "{ $name }" que tem as chaves desta tarefa é parcial ou tem outra collation, e por isso o servidor não o usa para a tarefa
    .hint = { index_needed-advice.hint }
index_needed-hidden = O índice de "{ $name }" que serviria a esta tarefa está oculto
    .hint = { index_needed-advice.hint }
permission_denied-actions = Falta ao usuário o privilégio { $actions } em "{ $name }"
    .hint = No mongosh, como administrador: { $command }
permission_denied-indexes = O usuário não pode listar os índices de "{ $name }", que por isso não foram conferidos
    .hint = Conceda a ação listIndexes, que o papel read tem. A tarefa em si não precisa dela.
watermark_not_date-sample = Em { $count } dos últimos { $total } documentos, "{ $name }" é do tipo { $found }, e a marca d'água só casa com { $wanted }
    .hint = { watermark_not_date-holds.hint }
watermark_not_date-missing = Nenhum dos últimos { $total } documentos tem o campo "{ $name }" da marca d'água
    .hint = Confira o nome do campo no filtro, inclusive maiúsculas e minúsculas.
clock_skew-ahead = O relógio do servidor está { $seconds } s adiantado em relação ao deste host
    .hint = Acerte os dois por NTP. As marcas d'água seguem o relógio do servidor; timestamp_field e as agendas seguem o deste host.
clock_skew-behind = O relógio do servidor está { $seconds } s atrasado em relação ao deste host
    .hint = { clock_skew-ahead.hint }
plugin_denied-needs = O plugin descreveu as necessidades da tarefa de uma forma ilegível: { $cause }
    .hint = Informe o autor do plugin; o pacote WIT as descreve.
job_busy-running = { $job } já está em execução
    .hint = Tente de novo quando ela terminar.
job_busy-verifying = { $job } já está sendo verificado
    .hint = Espere terminar; eclusa status então mostra o resultado.
job_busy-moved = O estado de { $job } foi alterado durante a execução, que por isso não foi confirmada
    .hint = Execute de novo.
job_busy-replaced = A coleção "{ $name }" foi substituída durante a execução, que por isso não foi confirmada
    .hint = Nada se perdeu. Execute de novo. Uma agenda faz isso sozinha.
job_busy-swapped = O plugin de { $job } foi trocado durante a execução, por uma versão que talvez não leia seu checkpoint, e por isso ela não foi confirmada
    .hint = Nada se perdeu. Execute de novo.
job_busy-format = { $job } acaba de confirmar um checkpoint que a outra versão não lê, e por isso nada foi trocado
    .hint = Tente de novo, para ver o que pode ser feito.
job_busy-lease = Este host ficou tempo demais sem alcançar o armazenamento, e outro pode ter assumido a tarefa
    .hint = Nada se perde. Se acontecer de novo, confira a carga deste host e a rede até o replica set.
job_busy-configuration = Outra alteração da configuração ainda não terminou
    .hint = Tente de novo em instantes.
job_disabled = { $job } está desativada
    .hint = Defina enabled = true na tarefa e na aplicação, como faz "eclusa resume". Enquanto isso, a simulação (dry run) funciona.
job_disabled-meanwhile = { $job } foi pausada ou removida enquanto trabalhava, e por isso o trabalho parou
    .hint = Nada se perdeu. Uma tarefa pausada continua desse ponto depois de "eclusa resume".

## Entrega

payload_invalid-json = JSON inválido na linha { $at_line }, coluna { $column }: { $cause }
    .hint = Corrija na origem. Para linhas de texto puro, use --text ou o tipo text/plain.
payload_invalid-typography = JSON inválido: aspas curvas ou espaço não separável na linha { $at_line }, coluna { $column }
    .hint = Use aspas retas e espaços comuns; os editores de texto os substituem.
payload_invalid-shell = Não é JSON, e sim a sintaxe do shell do MongoDB, como em ObjectId(…) ou ISODate(…)
    .hint = Exporte com mongoexport, ou no mongosh com EJSON.stringify. À mão, escreva {"{\"$oid\": \"…\"}"} e {"{\"$date\": \"…\"}"}, com todos os nomes entre aspas duplas.
payload_invalid-number = JSON não tem NaN nem Infinity soltos
    .hint = Escreva {"{\"$numberDouble\": \"NaN\"}"} ou {"{\"$numberDouble\": \"Infinity\"}"}, ou null.
payload_invalid-table = Não é JSON, e sim uma tabela, como CSV
    .hint = Converta-a em JSON Lines, com um objeto por linha, como {"{\"tag\": \"TT101\", \"value\": 7.5}"}.
payload_invalid-unclosed = A entrada termina dentro do array que começa na linha { $at_line }
    .hint = Ela provavelmente foi cortada, e podem faltar itens daqui em diante. Exporte-a de novo.
payload_invalid-unclosed_item = O item { $item } do array começa na linha { $at_line } e não termina, e nada dali em diante foi entregue
    .hint = A entrada foi cortada, ou falta um colchete, uma chave ou uma aspa nesse item.
payload_invalid-encoding = O texto não está em UTF-8
    .hint = Salve-o como UTF-8. Um arquivo também pode estar em UTF-16, com marca de ordem de bytes (BOM).
payload_invalid-count = Esperava um valor JSON, mas vieram { $count }
    .hint = Envie um só, ou envie vários como application/x-ndjson.
value_invalid-extended_json = Não é um objeto em Extended JSON: { $cause }
    .hint = Corrija o valor na origem.
value_invalid-date_pattern = "{ $value }" não é uma data no formato "{ $pattern }"
    .hint = Corrija o valor na origem, ou o format no template. Um ano de dois dígitos pede %y.
duplicate_key = Já existe documento com a mesma chave única: { $cause }
    .hint = Use mode = "upsert" para atualizá-lo, ou tire _id do payload para gravar outro.
duplicate_key-index = Já existe documento com a mesma chave única: { $cause }
    .hint = Corrija esse valor na origem. Para atualizar o documento existente, use mode = "upsert" com os campos desse índice em keys.
duplicate_key-update = Já existe documento com a mesma chave única: { $cause }
    .hint = Não é o documento que as chaves da entrega indicam. Corrija esse valor na origem, ou use os campos desse índice em keys.
write_refused-shard_key = Falta na gravação a shard key da coleção: { $cause }
    .hint = Inclua a shard key (no Cosmos DB, a chave de partição) no payload e nos campos da chave da entrega.
write_refused-shard_key_changed = A gravação mudaria a shard key do documento, o que o servidor só permite em uma gravação repetível: { $cause }
    .hint = Retire retry_writes = false da conexão, e retryWrites=false da URI. Ou deixe a shard key como está gravada.
write_refused-validator = O validador da coleção recusou o documento
    .hint = Ajuste o documento ao validador: { $cause }
write_refused-other = O servidor recusou a gravação: { $cause }
    .hint = Corrija o payload, ou o documento gravado, conforme a mensagem do servidor.
no_match = Nenhum documento tem a chave { $key }
    .hint = Quando o documento existir, reenvie a mensagem. Se uma chave pode não casar com nada, remova on_no_match da entrega.
key_type_mismatch = As mensagens trazem "{ $name }" como { $sent }, e "{ $collection }" só tem { $found } nesse campo, então elas não casam com nenhum documento
    .hint = Envie a chave no tipo gravado, ou converta-a no modelo, como em {"{\"_id\": {\"$oid\": \"{{payload._id}}\"}}"}. Depois faça o replay das mensagens ou reenvie-as.
newer_field_invalid-future = "{ $name }" vale { $value }, mais de um dia à frente do relógio do servidor
    .hint = Nada foi gravado, então as mensagens seguintes não ficam retidas. Corrija o relógio na origem, ou o modelo. Se a data estiver certa, reenvie a mensagem com --overwrite (por HTTP, ?overwrite=true).
delivery_stopped-unconfirmed = A entrega parou. As mensagens das linhas { $lines } não foram confirmadas, e nenhuma após a linha { $last } foi enviada
    .hint = Elimine a causa e entregue-as de novo. Após tempo esgotado ou queda de conexão, algumas das não confirmadas podem ter sido gravadas.
delivery_stopped-unread = A entrega parou, e nenhuma mensagem após a linha { $last } foi enviada
    .hint = Elimine a causa e entregue o restante.
delivery_stopped-pending = Há mensagens para { $job } aguardando na fila de saída
    .hint = Nenhuma se perde: o próximo collect, ou o eclusa serve, faz a entrega.
receipts_gone = A retenção ou um descarte já tirou da fila de saída algumas mensagens da execução ({ $count }), e os totais não incluem o que elas gravaram
    .hint = Para guardar mais recibos, aumente o --retention-limit do eclusa serve.
messages_dead = Nem toda mensagem foi gravada; a primeira recusada: { $cause }
    .hint = { $advice } Veja-as com: eclusa message list --state dead

## Fila de saída

outbox_full = A fila de saída atingiu o limite de { $limit }, e não aceita mais nada para { $job }
    .hint = Veja com eclusa status o que retém as mensagens, reenvie ou descarte as que falharam, ou aumente --outbox-limit.
limit_exceeded-count = Uma requisição aceita no máximo { $count } mensagens
    .hint = Envie-as em várias.
outbox_full-checkpoints = O armazenamento atingiu o limite de { $limit }, e não aceita checkpoint para novos valores de parâmetro de { $job }
    .hint = Os valores que já têm um continuam. Remova os que não interessam mais com "eclusa checkpoint reset { $job }", ou aumente --outbox-limit.
idempotency_key_reused = Esta Idempotency-Key já foi usada em outra requisição
    .hint = Use uma chave nova a cada requisição nova.
not_found-message = Não existe a mensagem "{ $id }"
    .hint = Confira o id. As mensagens entregues são removidas ao fim da retenção.
message_not_dead = A mensagem { $id } não falhou, e não há o que reenviar
    .hint = Uma mensagem pendente é reenviada sozinha.
message_in_doubt = { $job } está retida por mensagens que estavam pendentes em um backup, e podem ter sido gravadas depois dele
    .hint = Envie-as com "eclusa message retry --job { $job } --code message_in_doubt", ou descarte-as com "eclusa message discard --job { $job } --code message_in_doubt". As que podem trazer valores antigos de volta só são enviadas com overwrite.
message_not_dead-state = Só mensagens que falharam podem ser reenviadas
    .hint = Omita o estado. Para gravar de novo as que foram entregues: eclusa message replay
message_not_pending = A mensagem { $id } não está à espera de gravação, e por isso não pode ser dada como falha
    .hint = Só uma mensagem pendente de uma entrega pode. Para remover outra, descarte-a.
write_refused-resent = Uma tentativa que ficou sem resposta pode tê-la gravado, e a repetição foi recusada. { $cause }
    .hint = Veja o documento armazenado antes de reenviá-la. { $advice }
message_held = A mensagem { $id } segura sua fila. { $cause }
    .hint = { $advice } Ela é tentada de novo sozinha. Se a falha é dela, deixe as outras passarem com: eclusa message fail { $id }
message_failed-held = Um operador deu como falha a mensagem, que segurava sua fila. { $cause }
    .hint = Uma tentativa anterior pode tê-la gravado. Quando a causa for removida, tente-a de novo.
message_failed-waiting = Um operador deu a mensagem como falha enquanto estava pendente
    .hint = { message_failed-held.hint }
message_failed-refused = O leitor recusou a mensagem: { $cause }
    .hint = Quando o leitor puder aceitá-la, tente-a de novo. Caso contrário, descarte-a.

## Verificação

verify_unsupported-no_route = { $job } não tem deliver_to, e por isso não há com o que compará-lo
    .hint = Indique as entregas dele em deliver_to.
verify_unsupported-webhooks = { $job } só entrega a webhooks, dos quais nada pode ser lido de volta
    .hint = Só uma coleta com entrega a uma coleção pode ser verificada.
verify_unsupported-post_collect = { $job } tem post_collect, e por isso sua consulta já não encontra o que entregou
    .hint = Só uma consulta simples, uma marca d'água ou um watch pode ser verificado.
verify_unsupported-collector = { $job } não consegue gerar de novo a mensagem de cada documento
    .hint = Uma janela não consegue, nem um pipeline que junta ou descarta linhas pela posição, como $group e $limit, nem um watch que descarta inserções ou olha o que só uma alteração tem, como updateDescription. Outro plugin precisa ter o trait rereads.
verify_unsupported-derived = { $name } insere documentos com _ids derivados, e nada diz qual veio de qual documento da origem
    .hint = Mantenha o _id no payload, ou use mode = "upsert" com keys.
verify_unsupported-mode = O que { $name } deixa na coleção depende do que havia antes
    .hint = Só mirror, replace, insert, e um upsert que define campos podem ser verificados.
verify_unsupported-shared = Vários documentos da origem vão para um só documento de { $name }, e o que ele deve conter depende da ordem deles
    .hint = Só uma entrega em que cada documento da origem tem o seu pode ser verificada.
verify_unsupported-empty = A origem não traz nenhum documento, e por isso nada foi verificado
    .hint = Confira a coleção e o filtro do coletor.
verify_unsupported-waiting = Todos os documentos estão mudando ou têm mensagem a caminho, e por isso nada foi verificado
    .hint = Tente de novo quando a tarefa estiver em dia; eclusa status mostra o que a segura.
verify_unsupported-stopped = { $job } não consegue executar, então a origem pode não ser a certa, e nada foi reparado: { $cause }
    .hint = { $advice } Repare quando o job voltar a executar.
verify_unsupported-unrelated = A coleção de { $name } não tem nenhum documento em comum com a origem, então uma das duas pode estar com o nome errado, e nada foi reparado
    .hint = Confira a coleção da coleta e a da entrega. Se as duas estiverem certas, esvazie você mesmo a cópia e repare de novo.
verify_unmended-held = A mensagem dele está no outbox, e { $name } está pausada ou retida
    .hint = Faça essa entrega prosseguir; eclusa status mostra o que a impede. O documento é gravado em seguida.
verify_unmended-uncollected = { $job } ainda não o coletou, e nada executa esse job. Uma inserção agora viraria duplicata depois
    .hint = Retome o coletor e o serviço, ou execute-o uma vez com: eclusa collect { $job }
verify_partial-shared = Documentos a mais não foram procurados em { $name }, pois envios diretos, outros jobs ou outros valores de parâmetros podem tê-los gravado
    .hint = Dê a cada espelho uma coleção e um coletor só dele, sem parâmetros, e não envie nada diretamente a ele.
verify_partial-webhook = { $name } não foi comparado, pois nada pode ser lido de volta de um webhook
    .hint = Confira isso do lado do receptor.
verify_partial-lookups = { $name } faz consultas, então um documento difere se o que foi consultado para ele mudou desde a gravação
    .hint = Um reparo o grava com o que as consultas encontram agora.
verify_unmended-insert = Um insert não altera um documento já gravado
    .hint = Exclua esse documento e repare de novo, ou use mode = "replace".
verify_unmended-repeated = Mais de um documento tem esta chave, e uma gravação altera só um
    .hint = Exclua os outros, e crie um índice único nas chaves.
verify_unmended-extra = Nenhuma mensagem desta tarefa excluiria este documento
    .hint = O watch pode deixar as exclusões de fora, um transformador pode descartá-las, ou o formato pode perder o tipo da chave. Se ele deve sair, exclua-o à mão.
verify_unmended-newer = Alguns documentos não foram reparados, pois newer_field tem valor maior no destino do que na origem
    .hint = Corrija esse campo no destino, ou exclua esses documentos, e repare de novo.
verify_interrupted = A verificação terminou com o processo que a executava
    .hint = Inicie-a de novo. Nada se perdeu.
timeout-verify = { $job } está atrasado demais em relação à origem para se saber o que está a caminho
    .hint = Verifique-o quando estiver em dia.
not_found-verification = { $job } ainda não foi verificado
    .hint = Inicie uma com: eclusa verify { $job }

## Limites

limit_exceeded-file = { $path } tem mais de { $bytes } bytes
    .hint = Confira se é o arquivo certo, ou divida-o.
limit_exceeded-message = Uma mensagem passa do limite de { $bytes } bytes
    .hint = Divida-a, ou aumente limits.message na aplicação.
limit_exceeded-document = O documento tem { $found } bytes, e o MongoDB guarda no máximo { $bytes }
    .hint = Divida-o, ou omita campos com um modelo de conteúdo (template).
limit_exceeded-parameters = Os parâmetros passam de { $bytes } bytes
    .hint = Envie valores menores.
limit_exceeded-state = O estado por chaves de { $job } passaria do limite de { $limit }
    .hint = Faça o plugin guardar menos, ou esvazie o estado com: eclusa checkpoint reset { $job }
limit_exceeded-state_entry = O plugin passou ao estado por chaves uma chave ou um valor com mais de { $bytes } bytes
    .hint = Informe o autor do plugin: uma chave longa pede um hash, e um valor grande, várias chaves.
limit_exceeded-answer = As mensagens da execução passam de { $bytes } bytes, demais para uma resposta
    .hint = Reduza o limit da coleta, ou aumente limits.message na aplicação.
limit_exceeded-run = As mensagens da execução não cabem na fila de saída, de { $limit }
    .hint = Reduza o limit da coleta, ou aumente --outbox-limit.
limit_exceeded-body = O corpo da requisição passa de { $bytes } bytes
    .hint = Envie menos de cada vez.
limit_exceeded-memory = O plugin passou do limite de memória de { $limit }
    .hint = Reduza o limit da coleta ou o tamanho das mensagens, ou aumente limits.memory na aplicação.
limit_exceeded-held = As gravações ou os _id que o host guarda para o plugin passaram do limite de memória de { $limit }
    .hint = Reduza o limit da coleta ou o tamanho das mensagens, ou aumente limits.memory na aplicação.
limit_exceeded-lookups = Os documentos consultados para um lote passaram do limite de memória de { $limit }
    .hint = Consulte-os em uma view com menos campos ou aumente limits.memory da aplicação; depois tente a mensagem de novo.
limit_exceeded-payloads = O transformador gerou mais de { $count } payloads em uma chamada
    .hint = Envie mensagens menores, ou aumente limits.memory na aplicação.
limit_exceeded-cpu = O plugin passou do limite de CPU: rodou por { $limit } sem avançar
    .hint = Ele deve estar em laço; avise o autor. Se o trabalho é real, aumente limits.cpu na aplicação.
limit_exceeded-wall_time = A chamada ao plugin passou do limite de tempo de { $limit }
    .hint = Reduza o limit da coleta, ou aumente limits.wall_time na aplicação.
limit_exceeded-waiting = A chamada ao plugin passou do limite de tempo de { $limit }, a maior parte à espera do servidor ou de quem lê a saída
    .hint = A culpa não é do plugin. Leia a saída mais depressa, reduza o limit da coleta ou aumente limits.wall_time da aplicação.
limit_exceeded-cursors = O plugin tem mais de { $limit } cursores abertos
    .hint = Ele deveria fechar cada um ao terminar; avise o autor, ou aumente limits.cursors na aplicação.
limit_exceeded-stack = O plugin estourou a pilha
    .hint = Deve haver recursão sem fim; avise o autor.
limit_exceeded-transfer = O plugin passou ao host um valor grande demais
    .hint = Ele deveria repassar a saída em partes; avise o autor.
limit_exceeded-plugin = O arquivo do plugin passa de { $bytes } bytes
    .hint = Compile-o sem informação de depuração, ou aumente --plugin-limit.
limit_exceeded-compilation = A compilação do plugin falhou, ou levou mais de 15 minutos ou 4 GiB
    .hint = Avise o autor.

## Plugins

plugin_trapped = O plugin { $plugin } falhou: { $cause }
    .hint = Informe o autor. Se uma versão anterior funcionava, volte com eclusa plugin rollback.
host_starved = Este host não obteve memória para executar um plugin: { $cause }
    .hint = A culpa não é do plugin, e o trabalho será tentado de novo. Cada chamada reserva 4 GiB de endereços; remova ulimit -v ou LimitAS, ou libere memória.
host_starved-requests = Este host já atende o máximo de requisições: { $count }
    .hint = Tente mais tarde. Esse número decorre do seu limite de arquivos abertos.
host_starved-files = Este processo atingiu o limite de arquivos abertos
    .hint = Aumente o limite com ulimit -n, ou com LimitNOFILE no systemd. O trabalho será tentado de novo.
host_starved-budget = Este host está sem memória disponível para o trabalho
    .hint = Nada se perde; tente mais tarde. Se persistir, aumente --memory-limit, ou envie menos de cada vez.
plugin_refuses = A nova versão recusou { $count } de { $total } mensagens que a anterior aceita; a primeira: { $cause }
    .hint = Se ela tem razão, troque para ela com: eclusa plugin use --no-probation
plugin_differs-found = { $plugin } difere da versão em uso em { $different } de { $compared } mensagens, e por isso nada foi trocado
    .hint = Veja como com: eclusa plugin try { $application } { $plugin }
plugin_differs-untried = Não havia mensagem com que testar { $plugin }, e por isso nada foi trocado
    .hint = Espere algum tráfego em "{ $application }", ou troque sem testar com: eclusa plugin use { $application } { $plugin }
trial_partial-empty = Nada foi comparado em { $job }
    .hint = Uma entrega é testada com as mensagens que seu outbox guarda, e uma coleta com os documentos que esperam por ela.
trial_partial-unsteady = A versão em uso deu outra página de { $job } na segunda vez, e só a parte que não mudou foi comparada
    .hint = A origem está mudando, ou as mensagens trazem a hora. Para comparar mais, teste com a origem parada.
rollback_at_risk = { $plugin } pode gravar o checkpoint de { $job } no formato { $format }, que { $former } não lê
    .hint = Depois disso ele não é revertido sozinho, e voltar repete mensagens: eclusa plugin rollback --rewind
probation_failed = { $plugin } falhou no período de prova, e não pode ser revertido para { $former }: { $cause }
    .hint = Enquanto isso a versão anterior entrega aquilo em que ele falha. Troque "{ $application }" para uma versão corrigida, ou então: { $advice }
plugin_lags = A aplicação usa o plugin embutido { $version }, de um build anterior, e não tem o que { $newest } corrigiu
    .hint = Troque com: eclusa plugin use { $application } mongodb@{ $newest }
replay_overwrites = { $count } das mensagens podem ser mais antigas que gravações desconhecidas, e são gravadas por cima delas
    .hint = Com newer_field na entrega, um documento mais novo permanece mesmo assim.
replay_overwrites-refused = { $count } das mensagens ficam como foram gravadas, pois podem ser mais antigas que gravações desconhecidas
    .hint = Mensagens posteriores expiraram, foram descartadas, vieram por eclusa deliver ou agora são recusadas. Confira os documentos. Para gravar por cima deles, passe as mesmas condições a: eclusa message replay --job { $job } --overwrite
retry_overwrites = { $count } mensagem(ns) de { $job } traria(m) de volta valores antigos, ou pode(m) trazer, por cima do que foi gravado depois
    .hint = Sem overwrite, uma nova tentativa grava só o que nenhuma mensagem posterior gravou.
retry_overwrites-part = { $count } mensagem(ns) de { $job } desfaria(m) parte de uma gravação posterior, e essa parte não pode ser omitida
    .hint = { retry_overwrites-untraced.hint }
retry_overwrites-untraced = { $count } mensagem(ns) de { $job } pode(m) ser mais antiga(s) que gravações que o outbox não guarda: mensagens posteriores expiraram, foram descartadas, não passaram pelo outbox ou vieram depois de um backup
    .hint = Confira os documentos e descarte as mensagens ultrapassadas. Para gravar por cima desses documentos, reenvie as demais com --overwrite (por HTTP, ?overwrite=true).
retry_overwrites-unseen = { $count } mensagem(ns) de { $job } pode(m) desfazer uma gravação posterior, pois os plugins atuais recusam uma mensagem posterior e não sabem dizer o que ela gravou
    .hint = { retry_overwrites-untraced.hint }
retry_overwrites-similar = { $count } mensagem(ns) de { $job } pode(m) desfazer uma gravação posterior, cuja chave pode indicar o mesmo documento
    .hint = { retry_overwrites-untraced.hint }
replay_partial-left = Algumas mensagens ficam como foram gravadas, por exemplo { $id }: { $cause }
    .hint = { $advice }
replay_partial-count = Ela gravou { $stored } documentos e agora dá { $count }, então um replay poderia gravar algum duas vezes
    .hint = Exclua os documentos dela, e envie o payload de novo como uma nova mensagem.
registry_failed-refused = O registro { $registry } recusou a credencial, ou exige uma
    .hint = Entre com docker login { $registry }, ou com podman, oras ou skopeo, e confira o nome.
registry_failed-login = Não foi possível ler a credencial guardada para o registro: { $cause }
    .hint = Confira config.json em DOCKER_CONFIG ou ~/.docker, e o auxiliar de credenciais que ele indica.
registry_failed-other = A comunicação com o registro { $registry } falhou: { $cause }
    .hint = Confira o endereço. Para uma CA privada defina SSL_CERT_FILE, e para um registro sem TLS acrescente --plain-http.
plugin_invalid-not_wasm = Esperava um componente WebAssembly, mas o arquivo é de outro tipo
    .hint = Informe o arquivo .wasm gerado na compilação.
plugin_invalid-module = Esperava um componente WebAssembly, mas veio um módulo core
    .hint = Compile para wasm32-wasip2, ou com componentize-py ou jco.
plugin_invalid-malformed = O componente não pode ser compilado: { $cause }
    .hint = Gere-o de novo, sem threads, GC nem exceções.
plugin_invalid-exports = Esperava as exportações eclusa:connector/plugin e um papel, mas vieram [{ $found }]
    .hint = Compile-o para um world do pacote WIT eclusa:connector@1.2.0.
plugin_invalid-manifest = Não foi possível ler a descrição do plugin: { $cause }
    .hint = O describe deve devolver um objeto JSON com name e version, como 1.2.0.
plugin_invalid-taken = { $name }@{ $version } já identifica outro arquivo
    .hint = Dê uma versão nova à nova compilação.
plugin_invalid-damaged = O arquivo guardado do plugin { $digest } foi alterado
    .hint = Adicione o plugin de novo, a partir do arquivo original.
plugin_invalid-artefact = { $reference } não é um único componente WebAssembly
    .hint = Publique o plugin com eclusa plugin push.
plugin_incompatible-version = Esperava a versão 1 de eclusa:connector, mas veio [{ $found }]
    .hint = Use uma compilação do plugin para eclusa:connector@1.
plugin_incompatible-interface = O plugin não se encaixa na interface deste host: { $cause }
    .hint = Ele só pode importar eclusa:connector@1 e wasi:cli/imports@0.2. No jco, use --disable http --disable fetch-event.
plugin_incompatible-role = { $plugin } não tem o papel { $role }
    .hint = Use um plugin ou versão que tenha esse papel; eclusa plugin inspect os mostra.
plugin_incompatible-settings = { $plugin } recusa a configuração: { $cause }
    .hint = { $advice } A versão em uso continua rodando.
plugin_incompatible-checkpoint = { $plugin } não lê o checkpoint de { $job }, que está no formato { $format }
    .hint = Use uma versão que o leia, ou recomece com: eclusa checkpoint reset { $job }
plugin_incompatible-rewind = { $plugin } não lê o checkpoint de { $job }, que agora está no formato { $format }
    .hint = O último checkpoint no formato antigo foi guardado. As mensagens coletadas desde então vão se repetir se você voltar a ele: eclusa plugin rollback { $application } --rewind
plugin_incompatible-unused = A aplicação "{ $application }" não usa o plugin "{ $plugin }"
    .hint = A troca muda a versão de um plugin. Para mudar de plugin, defina plugin = "{ $plugin }" e aplique.
plugin_incompatible-left = A aplicação "{ $application }" já não usa { $asked }, e sim { $found }
    .hint = Nada foi alterado. Veja o que houve com: eclusa plugin history { $application }
plugin_denied-unsigned = O plugin não é assinado, e este host só executa plugins assinados
    .hint = Assine-o com eclusa plugin sign e uma chave confiável, e adicione-o.
plugin_denied-untrusted = Nenhuma chave confiável assinou este arquivo
    .hint = Ele foi assinado por outra chave, ou alterado depois. Confie na chave do autor com eclusa plugin trust.
plugin_denied-position = O plugin indicou { $count } documento(s) de origem a partir da posição { $first }, que ele não leu
    .hint = Informe o autor do plugin.
plugin_denied-source = O plugin indicou documentos de origem que não podem ser marcados
    .hint = Informe o autor do plugin: eles devem acompanhar uma mensagem e vir da coleção da coleta, por consulta que preserve o _id.
plugin_denied-post_collect = O plugin pediu um comando pós-coleta diferente do configurado: { $found }
    .hint = Informe o autor do plugin.
plugin_denied-unmarked = A coleta tem comando pós-coleta, e o plugin confirmou sem ele
    .hint = Remova post_collect, ou informe o autor do plugin.
plugin_denied-checkpoint = O plugin confirmou um checkpoint de formato { $format }, que não havia declarado
    .hint = Informe o autor do plugin: checkpoint_formats deve listá-lo, e a coleta não pode ser stateless.
plugin_denied-state = O plugin usou o estado por chaves, que só uma coleta sem o trait stateless tem
    .hint = Informe o autor do plugin.
plugin_denied-lines = O plugin devolveu mensagens que não são JSON Lines: { $cause }
    .hint = Informe o autor do plugin.
plugin_denied-origin = As gravações do plugin não correspondem às origens, ou duas inserções têm a mesma
    .hint = Informe o autor do plugin.
plugin_denied-outcomes = O transformador devolveu { $found } resultados para { $count } mensagens
    .hint = Informe o autor do plugin.
plugin_denied-delete = O plugin pediu a exclusão de um documento, e a tarefa não permite isso
    .hint = Se ela é desejada, acrescente host.allow_delete = true à entrega, e tente a mensagem de novo.
plugin_denied-keys = O plugin não deu uma chave para cada mensagem de uma releitura
    .hint = Informe o autor do plugin.
plugin_denied-forms = O plugin não entregou cada mensagem nas formas que a execução pediu
    .hint = Informe o autor do plugin.
plugin_denied-lookup = O plugin pediu para consultar documentos em "{ $name }", e a tarefa não permite isso
    .hint = Se deve permitir, inclua a coleção em host.lookup da entrega, e tente a mensagem de novo.
plugin_denied-lookup_key = O plugin consultou uma chave vazia, ou com um nome que não é um caminho
    .hint = Informe o autor do plugin.
config_invalid-signing_key = Não é uma chave Ed25519 de 64 dígitos hexadecimais
    .hint = Gere uma com: eclusa plugin keygen ARQUIVO
not_found-plugin = Não existe o plugin { $name }
    .hint = Adicione-o com eclusa plugin add; eclusa plugin list mostra os existentes.
not_found-version = "{ $name }" não indica versão
    .hint = Escreva NOME@VERSÃO.
not_found-previous = A aplicação "{ $application }" não tem versão anterior à qual voltar
    .hint = Escolha uma com: eclusa plugin use { $application } NOME@VERSÃO
not_found-rolled_back = A aplicação já reverteu todas as versões de "{ $name }" que existem
    .hint = Adicione outra, ou indique uma em versions na aplicação.
not_found-key = Essa chave não está entre as confiáveis
    .hint = Liste-as com: eclusa plugin trust
not_found-artefact = O registro não tem { $reference }
    .hint = Confira o nome, e a tag ou o digest.
in_use-plugin = { $name } está em uso pela aplicação "{ $application }"
    .hint = Troque antes a versão da aplicação.
in_use-previous = { $name } é a versão para a qual a aplicação "{ $application }" voltaria
    .hint = Ela poderá ser removida após a próxima troca dessa aplicação.
in_use-built_in = { $name } é o plugin embutido desta compilação
    .hint = Só os de compilações anteriores podem ser removidos.

## O host

store_failed-full = O disco da pasta de dados está cheio
    .hint = Libere espaço. Nada do que foi confirmado se perde, e o trabalho continua sozinho.
store_failed-damaged = O armazenamento está danificado: { $cause }
    .hint = Restaure-o de um backup.
store_failed-removed = { $path } foi removido ou substituído com o armazenamento aberto, então nada pode ser salvo
    .hint = Pare o Eclusa. Recoloque a pasta de dados, ou restaure um backup, e inicie-o de novo.
store_failed-unconfirmed = A mudança pode ter sido salva, e não foi possível perguntar ao armazenamento se foi. { $cause }
    .hint = Confira antes de repeti-la, ou repita-a com a mesma Idempotency-Key. { $advice }
store_failed-newer = O armazenamento tem o formato { $found }, e este Eclusa conhece até o { $known }
    .hint = Use o Eclusa mais novo que o gravou.
store_failed-older = O armazenamento tem o formato { $found } e não foi atualizado para o { $known } porque outro processo o está usando; por isso este Eclusa só consegue lê-lo
    .hint = Pare o Eclusa mais antigo em todos os hosts e tente de novo. Ou rode "eclusa store upgrade"; depois disso o mais antigo não consegue mais gravar.
store_failed-replica_set = O replica set do armazenamento falhou: { $cause }
    .hint = Confira se ele tem um primário e a maioria dos membros, e se o usuário de ECLUSA_STORE tem readWrite no database. Nada do que foi confirmado se perde.
store_failed-unfit = O servidor do armazenamento não é um replica set de MongoDB 5.0 ou posterior
    .hint = Aponte --store para um. Basta um único mongod, iniciado com --replSet e já inicializado.
store_failed-lacks = O servidor do armazenamento não tem algo de que ele precisa: { $cause }
    .hint = O armazenamento exige o próprio MongoDB, auto-hospedado ou no Atlas. Cosmos DB e DocumentDB podem ser origem e destino, mas não podem abrigá-lo.
store_failed-moving = O armazenamento está sendo movido ou restaurado, ou isso foi interrompido
    .hint = Espere "eclusa store move" ou "eclusa store restore" terminar, ou execute-o de novo.
folder_shared = A pasta de dados { $path } está em { $name }, cujas travas não são confiáveis; uma tarefa pode rodar duas vezes, e o armazenamento pode ser danificado
    .hint = Mova-a para um disco local. Para vários hosts, use --store.
store_failed-backup = { $path } não é um backup, ou está danificado
    .hint = Indique um arquivo gravado por "eclusa store backup". O armazenamento não foi alterado.
store_failed-moved = Este armazenamento foi movido e não está mais em uso
    .hint = Se foi para um replica set, informe --store ou defina ECLUSA_STORE. Se foi para uma pasta de dados, omita os dois.
config_invalid-store = A URI do armazenamento não é válida
    .hint = Escreva mongodb://usuario:senha@host1,host2/database?replicaSet=nome, com os caracteres especiais da senha em codificação percentual.
config_invalid-no_store = A mudança precisa da URI do replica set
    .hint = Informe --store, ou defina ECLUSA_STORE.
not_found-store = O armazenamento a mover está vazio
    .hint = Confira --to, --data e o database da URI.
not_found-backup = O armazenamento está vazio, e não há o que copiar
    .hint = Confira --data e --store.
in_use-store = Outro processo está usando o armazenamento
    .hint = Pare o "eclusa serve" em todos os hosts antes.
in_use-backup = Já existe um arquivo { $path }
    .hint = Dê outro nome ao backup, ou remova antes esse arquivo.
in_use-restore = O armazenamento já tem conexões, plugins ou mensagens
    .hint = Restaure em um vazio, ou acrescente --replace para perder o que ele contém.
in_use-store_target = O armazenamento de destino já tem conexões, plugins ou mensagens
    .hint = Indique um database vazio na URI, ou uma pasta vazia em --data.
store_failed-other = O armazenamento falhou: { $cause }
    .hint = Confira as permissões e o espaço livre da pasta de dados.
io_failed-file = Não foi possível usar { $path }: { $cause }
    .hint = Confira o caminho e as permissões.
io_failed-input = Não foi possível ler a entrada: { $cause }
    .hint = Confira o arquivo ou o pipe.
io_failed-output = A saída não recebeu tudo: { $cause }
    .hint = Confira o pipe ou o disco. O estado da coleta não avançou além do que foi escrito.
io_failed-listen = Não foi possível escutar em { $address }: { $cause }
    .hint = Encerre o que usa esse endereço, ou escolha outro com --listen.
usage_invalid-arguments = { $cause }
    .hint = Veja eclusa --help.
usage_invalid-no_database = O servidor não tem database que este usuário possa ver
    .hint = Grave alguns documentos antes, ou informe o database no fim da URI: mongodb://HOST/NOME.
usage_invalid-databases = O servidor tem vários databases: { $names }
    .hint = Informe um no fim da URI: mongodb://HOST/NOME.
usage_invalid-file = Não foi possível ler { $path }: { $cause }
    .hint = Confira o caminho e as permissões.
usage_invalid-project = Não é possível iniciar um plugin em { $path }
    .hint = Indique uma pasta nova ou vazia, com letras minúsculas, algarismos, hifens e sublinhados no nome.
usage_invalid-reference = Isso não é uma referência a um artefato em um registro: { $cause }
    .hint = Escreva REGISTRO/NOME:TAG ou REGISTRO/NOME@sha256:DIGEST, em minúsculas e sem senha.
usage_invalid-case = Não foi possível ler o caso "{ $name }": { $cause }
    .hint = Um caso tem role e expect, e pode ter settings, variables, parameters, checkpoint, input e collections. Em expect valem output, rejected, queries, checkpoint e problem.
usage_invalid-tls = O certificado ou a chave do HTTPS não pode ser usado: { $cause }
    .hint = Informe a cadeia de certificados PEM em --tls-certificate e a chave privada em --tls-key.
unauthorized = A requisição não tem token válido
    .hint = Envie o cabeçalho "Authorization: Bearer TOKEN", com um token que não expirou nem foi revogado. O do próprio serviço é ECLUSA_TOKEN ou, na falta dele, o arquivo token da pasta de dados. Um token restaurado de um backup precisa da confirmação de um administrador.
forbidden-role = O token "{ $name }" tem o papel { $role }, e isto exige { $needed }
    .hint = Peça a um admin um token com esse papel.
forbidden-scope = Isto está fora do escopo do token "{ $name }", que é { $scope }
    .hint = Peça a um admin um token cujo escopo o inclua.
forbidden-values = O texto do problema { $code } pode citar um documento, que este token não pode ler
    .hint = Peça a alguém com o papel operate que o leia.
not_found-in_scope = Não existe "{ $name }"
    .hint = Confira o nome.
request_invalid-dry_run = Esta rota não tem simulação, e por isso nada foi feito
    .hint = Omita dry_run para fazer a alteração.
request_invalid-empty_text = Um texto vazio está em toda mensagem, e por isso nada foi descartado
    .hint = Informe o texto a procurar, ou deixe essa condição de fora.
request_invalid-unfiltered = Nenhum filtro foi informado, e por isso nada foi descartado
    .hint = Informe uma tarefa, ou outra condição.
request_invalid-no_reason = Uma mensagem não pode ser recusada sem um motivo
    .hint = Diga em "reason" o que há de errado com ela, para quem tiver de corrigi-la.
request_invalid-field = O campo "{ $name }" da requisição precisa ser { $wanted ->
        [number] um número inteiro dentro da sua faixa
        [flag] true ou false
        [list] um array
        [object] um objeto
       *[text] texto
    }
    .hint = Veja em /openapi.json o que esta rota aceita.
request_invalid-content = Não foi possível ler a requisição: { $cause }
    .hint = Veja em /openapi.json o que esta rota aceita.
request_invalid-moment = "{ $found }" não é um instante
    .hint = Use algo como 2026-03-01 ou 2026-03-01T08:00:00-03:00, ou um intervalo como 24h.
request_invalid-span = "{ $found }" não é um intervalo de tempo
    .hint = Escreva um número e sua unidade, como 12h ou 7d.
request_invalid-media_type = Esta rota não aceita o tipo de conteúdo "{ $found }"
    .hint = Envie application/json, application/x-ndjson ou text/plain, em UTF-8.
request_invalid-method = Esta rota não aceita esse método
    .hint = Veja as rotas em /openapi.json.
not_found-route = Essa rota não existe
    .hint = Veja as rotas em /openapi.json.
internal = O Eclusa falhou internamente: { $cause }
    .hint = É um defeito do Eclusa; por favor, informe-o.

## Webhooks

config_invalid-shared_name = A aplicação também tem uma entrega "{ $name }"
    .hint = Entregas e webhooks usam o mesmo conjunto de nomes. Renomeie um dos dois.
config_invalid-url = Não é uma URL HTTP válida
    .hint = Escreva-a por inteiro, como https://erp.example/pedidos.
config_invalid-url_plain = O webhook tem um certificado, mas sua URL não usa TLS
    .hint = Comece a URL com https://, ou remova o certificado.
uri_has_credentials-webhook = A URL contém uma credencial antes do host, que nunca é enviada
    .hint = Envie-a como o cabeçalho Authorization, por secret_headers (ou secret_headers_env).
config_invalid-secret = O segredo de assinatura não está em base64
    .hint = Gere um com "openssl rand -base64 32" e informe o mesmo ao receptor. Ele pode começar com whsec_.
config_invalid-secret_environment = A variável de ambiente indicada nesta chave não existe ou está vazia
    .hint = Informe ali o nome da variável, não o segredo, e exporte-a antes de aplicar.
config_invalid-header_name = Um dos nomes não serve para um cabeçalho
    .hint = Escreva só o nome como chave, como X-Site, sem dois-pontos nem espaço.
config_invalid-header_value = O valor de um cabeçalho não pode ter quebra de linha nem outro caractere de controle
    .hint = Escreva-o em uma só linha.
config_invalid-header_reserved = O próprio Eclusa define o cabeçalho { $name }
    .hint = Remova-o.
password_in_file-secret = O arquivo contém um segredo em texto puro
    .hint = Ele já está guardado cifrado. Retire-o do arquivo, ou use secret_env, secret_headers_env ou url_env.
password_missing-webhook = Não há valor de "{ $name }" guardado para este webhook em { $origin }
    .hint = Salve o webhook de novo com o valor inteiro. Um valor informado para outro nome, chave, host ou porta nunca é usado, e as mensagens esperam enquanto isso.
webhook_insecure-plain = Payloads e cabeçalhos vão para outra máquina sem TLS, e qualquer um no caminho pode lê-los
    .hint = Use uma URL que comece com https://.
webhook_insecure-short = O segredo de assinatura tem menos de { $bytes } bytes, e pode ser adivinhado
    .hint = Gere um com: openssl rand -base64 32
webhook_unreachable-connect = Não veio resposta de { $origin }: { $cause }
    .hint = Confira a URL e se o receptor está no ar. As mensagens esperam, e são reenviadas sozinhas.
webhook_unreachable-timeout = { $origin } não respondeu em { $ms } ms
    .hint = Faça o receptor responder mais cedo, ou aumente timeout_ms. A requisição é repetida com o mesmo id.
webhook_unreachable-client = Não foi possível preparar um cliente HTTP para o webhook: { $cause }
    .hint = Se esta máquina não tem certificados raiz, instale-os, ou informe a CA em ca_certificate (ou ca_file).
certificate_invalid-webhook = O TLS com { $origin } falhou: { $cause }
    .hint = Informe uma CA privada em ca_certificate (ou ca_file), e use um nome de host que conste no certificado do receptor. Se ele pedir certificado de cliente, informe um em que ele confie.
webhook_failed-redirect = { $origin } respondeu { $status }, um redirecionamento, que nunca é seguido: { $reply }
    .hint = Se esse endereço estiver certo, coloque-o em url.
webhook_failed-denied = { $origin } barrou a requisição com { $status }: { $reply }
    .hint = Confira o segredo e os cabeçalhos secretos, e se os dois relógios estão certos.
webhook_failed-missing = { $origin } respondeu { $status }, ou seja, não conhece o caminho: { $reply }
    .hint = Confira a URL.
webhook_failed-throttled = { $origin } pediu uma pausa com { $status }: { $reply }
    .hint = O envio continua sozinho. Se persistir, reduza concurrency, ou defina batch.
webhook_failed-status = { $origin } falhou com { $status }: { $reply }
    .hint = Veja o log do receptor. As mensagens esperam, e são reenviadas sozinhas.
webhook_refused-message = O receptor recusou o payload com { $status }: { $reply }
    .hint = Quando o receptor ou um transformador puder tratá-lo, reenvie a mensagem. Caso contrário, descarte-a.
webhook_refused-alone = O receptor a recusou com { $status }, e não recebeu outra desde então: { $reply }
    .hint = Um segredo errado tem a mesma aparência, por isso ela só é dada como falha quando o receptor aceitar uma posterior.
webhook_refused-all = O receptor recusa todas as mensagens com { $status }: { $reply }
    .hint = Confira se ele tem o mesmo segredo, se os dois relógios estão certos e se ele espera este formato de corpo. Nenhuma mensagem é dada como falha enquanto isso.

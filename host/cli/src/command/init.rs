use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use eclusa::{CollectBy, Result, Suggestion, WatermarkField, suggest};
use serde_json::{Map, Value, json};

use super::connection::{input_failed, read_password};
use crate::terminal::Terminal;

/// Test a connection, and print a configuration with a collector for each collection
///
/// It looks at the newest documents of each to choose a watermark, and names the index that this
/// needs. It writes nothing to the server and saves nothing. No password is printed.
///
/// With --mirror it tests two connections, and prints a mirror of the whole database. The other
/// options then apply to both servers, and --username asks for a password for each.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  eclusa init mongodb://127.0.0.1:27017/plant > plant.toml
  eclusa init mongodb+srv://cluster0.abcde.mongodb.net/plant --username ana > plant.toml
  eclusa init --mirror mongodb://plant.example/plant mongodb://office.example/site7 > site7.toml")]
pub(crate) struct Init {
    /// The server and, unless it has only one, the database
    #[arg(required_unless_present = "mirror")]
    uri: Option<String>,
    /// The URIs of a source and its copy; by default the copy's database has the source's name
    #[arg(long, num_args = 2, value_names = ["FROM", "TO"], conflicts_with = "uri")]
    #[arg(action = clap::ArgAction::Set)]
    mirror: Vec<String>,
    /// The database, in the place of the URI's
    #[arg(long)]
    database: Option<String>,
    /// Who to sign in as; the password is typed at a prompt or piped in
    #[arg(long)]
    username: Option<String>,
    /// Where that user was created
    #[arg(long, value_name = "DATABASE")]
    auth_database: Option<String>,
    /// The certificates of a private CA
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

struct Table {
    comments: Vec<String>,
    path: Vec<String>,
    keys: Value,
}

impl Init {
    pub(super) async fn run(self, terminal: &Terminal) -> Result<ExitCode> {
        let mut tables = if let [from, to] = &self.mirror[..] {
            let from = self.keys(from, "Password for the source")?;
            let to = self.keys(to, "Password for the copy")?;
            mirror_tables(Suggestion::for_mirror(from, to).await?, terminal)
        } else {
            let keys = self.keys(self.uri.as_deref().unwrap_or_default(), "Password")?;
            application_tables(suggest(keys).await?, terminal)
        };
        let to_save = terminal.translate(["To save this", "Para salvar"]);
        tables[0].comments.insert(1, format!("{to_save}: eclusa apply FILE"));
        let mut whole = json!({});
        for table in tables.iter().filter(|table| !table.path.is_empty()) {
            *table.path.iter().fold(&mut whole, |parent, name| &mut parent[name]) =
                table.keys.clone();
        }
        terminal.show(&whole, |_| {
            tables.iter().map(Table::lines).collect::<Vec<_>>().join(&String::new())
        })
    }

    fn keys(&self, uri: &str, prompt: &str) -> Result<Map<String, Value>> {
        let password = self.username.as_ref().map(|_| read_password(prompt)).transpose()?;
        // The configuration may be saved in any folder.
        let ca_file =
            self.ca_file.as_ref().map(std::path::absolute).transpose().map_err(input_failed)?;
        let given = [
            ("uri", Some(uri.into())),
            ("database", self.database.clone()),
            ("username", self.username.clone()),
            ("password", password),
            ("auth_database", self.auth_database.clone()),
            ("ca_file", ca_file.map(|path| path.display().to_string())),
        ];
        Ok(given.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))).collect())
    }
}

/// The table of a tested connection. It also prints the test's warnings.
fn connection(name: &str, suggestion: &Suggestion, terminal: &Terminal) -> Table {
    let Suggestion { connection, test, warnings, .. } = suggestion;
    terminal.warn(warnings);
    let passed = terminal.translate(["The test has passed, with", "O teste passou, com"]);
    let version = test.version.as_deref().unwrap_or_default();
    let mut comments = vec![format!("{passed} MongoDB {version}")];
    if connection.contains_key("username") {
        let then = terminal.translate(["Then store the password", "Depois guarde a senha"]);
        comments.push(format!("{then}: eclusa connection set-password {name}"));
    }
    let path = vec!["connections".into(), name.into()];
    Table { comments, path, keys: connection.clone().into() }
}

fn database_name(suggestion: &Suggestion) -> String {
    name(suggestion.connection["database"].as_str().unwrap_or_default())
}

fn mirror_tables([source, copy]: [Suggestion; 2], terminal: &Terminal) -> Vec<Table> {
    let database = database_name(&source);
    let [from, to, mirror] = ["source", "copy", "mirror"].map(|end| format!("{database}-{end}"));
    let how_to_run = terminal.translate([
        "eclusa serve copies the database, and then follows it. To prove the copy",
        "eclusa serve copia o database, e depois o acompanha. Para conferir a cópia",
    ]);
    vec![
        connection(&from, &source, terminal),
        connection(&to, &copy, terminal),
        Table {
            comments: vec![format!("{how_to_run}: eclusa verify {mirror}")],
            path: vec!["mirrors".into(), mirror],
            keys: json!({ "from": from, "to": to }),
        },
    ]
}

fn application_tables(suggestion: Suggestion, terminal: &Terminal) -> Vec<Table> {
    let application = database_name(&suggestion);
    let conn = format!("{application}-db");
    let how_to_run = terminal.translate([
        "With every = \"5s\" in a collector, eclusa serve runs it. To run one now",
        "Com every = \"5s\" numa coleta, eclusa serve a executa. Para executar uma agora",
    ]);
    let mut tables = vec![
        connection(&conn, &suggestion, terminal),
        Table {
            comments: vec![format!("{how_to_run}: eclusa collect {application}/NAME")],
            path: vec!["applications".into(), application.clone()],
            keys: json!({ "connection": conn }),
        },
    ];

    let mut taken = HashSet::new();
    for (collection, mode) in suggestion.collections {
        let mut job = name(&collection);
        for repeat in 2.. {
            if taken.insert(job.clone()) {
                break;
            }
            job = format!("{}-{repeat}", name(&collection));
        }
        let path = ["applications", &application, "collectors", &job].map(String::from).into();
        tables.push(match mode {
            Ok(mode) => collector(path, &collection, &mode, terminal),
            Err(problem) => Table {
                comments: vec![format!("{collection}: {}", terminal.brief(&problem))],
                path: Vec::new(),
                keys: Value::Null,
            },
        });
    }
    tables
}

fn collector(path: Vec<String>, collection: &str, mode: &CollectBy, terminal: &Terminal) -> Table {
    let mut keys = json!({ "collection": collection });
    let mut comments = vec![terminal.translate(guarantee(mode)).to_owned()];
    match mode {
        CollectBy::Watermark { field, indexes } => {
            keys["filter"] = field.filter().to_string().into();
            let needs = terminal
                .translate(["It needs an index. In mongosh", "Precisa de um índice. No mongosh"]);
            comments.extend(indexes.iter().map(|command| format!("{needs}: {command}")));
        }
        CollectBy::Watch => {
            keys["operation"] = "watch".into();
            keys["copy_existing"] = true.into();
        }
        CollectBy::Plain => {}
    }
    Table { comments, path, keys }
}

fn guarantee(mode: &CollectBy) -> [&'static str; 2] {
    match mode {
        CollectBy::Watermark { field: WatermarkField { follows_changes: true, .. }, .. } => [
            "Each document comes once, and again whenever a change sets the filter's field.",
            "Cada documento vem uma vez, e de novo sempre que uma alteração muda o campo do filtro.",
        ],
        CollectBy::Watermark { .. } => [
            "Each new document comes once. A change that leaves the filter's field as it is does not.",
            "Cada documento novo vem uma vez. Uma alteração que não mexe no campo do filtro não vem.",
        ],
        CollectBy::Watch => [
            "No field rises with time, so this hands over each document and then each change.",
            "Nenhum campo cresce com o tempo, então isto traz cada documento e depois cada alteração.",
        ],
        CollectBy::Plain => [
            "No field rises with time, so each run gives the same documents. See post_collect.",
            "Nenhum campo cresce com o tempo, então toda execução traz os mesmos documentos. Veja post_collect.",
        ],
    }
}

/// The closest valid configuration name, short enough to take a suffix.
fn name(text: &str) -> String {
    let text = text.trim_start_matches(|c: char| !c.is_alphanumeric());
    let allowed = |c: char| if c.is_alphanumeric() || "_.".contains(c) { c } else { '-' };
    if text.is_empty() { "data".into() } else { text.chars().take(90).map(allowed).collect() }
}

impl Table {
    /// Renders TOML. A table without a path has only comments; the terminal escapes their newlines.
    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.comments.iter().map(|comment| format!("# {comment}")));
        let key = |name: &String| {
            let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
            if is_bare { name.clone() } else { format!("\"{name}\"") }
        };
        if let Value::Object(keys) = &self.keys {
            lines.push(format!("[{}]", Vec::from_iter(self.path.iter().map(key)).join(".")));
            lines.extend(keys.iter().map(|(name, value)| format!("{name} = {}", literal(value))));
        }
        lines
    }
}

/// A TOML string, number or boolean, with control characters escaped.
fn literal(value: &Value) -> String {
    let Some(text) = value.as_str() else { return value.to_string() };
    if text.contains('"') && !text.contains(|c: char| c == '\'' || c.is_control()) {
        return format!("'{text}'");
    }
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04X}", u32::from(c)),
        _ => c.into(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escaped)))
}

//! The documents that seem wrong. They are kept in a file, since a whole collection may seem wrong.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use eclusa_core::{Problem, Result, problem};

use super::expected::Target;

pub(super) struct Suspect {
    pub(super) key: Vec<u8>,
    pub(super) target: Target,
    pub(super) digest: u64,
}

/// The file is created when the first suspect is added.
#[derive(Default)]
pub(super) struct Suspects(Option<BufWriter<File>>);

pub(super) struct SuspectReader(Option<BufReader<File>>);

impl Suspects {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn add(&mut self, suspect: &Suspect) -> Result<()> {
        let file = match &mut self.0 {
            Some(file) => file,
            none => none.insert(BufWriter::new(tempfile::tempfile().map_err(failed)?)),
        };
        // Each key is a document, which starts with its own length.
        let parts = [&suspect.key[..], &suspect.target.key, &suspect.digest.to_le_bytes()];
        parts.into_iter().try_for_each(|part| file.write_all(part)).map_err(failed)
    }

    pub(super) fn into_reader(self) -> Result<SuspectReader> {
        let rewind = |file: BufWriter<File>| {
            let mut file = file.into_inner()?;
            file.rewind().map(|()| BufReader::new(file))
        };
        self.0.map(rewind).transpose().map(SuspectReader).map_err(failed)
    }
}

impl SuspectReader {
    pub(super) fn take(&mut self, most: usize) -> Result<Vec<Suspect>> {
        let Some(file) = &mut self.0 else { return Ok(Vec::new()) };
        let mut read = || {
            let mut suspects = Vec::new();
            while suspects.len() < most && !file.fill_buf()?.is_empty() {
                let key = document(file)?;
                let target = Target::new(document(file)?);
                suspects.push(Suspect { key, target, digest: u64::from_le_bytes(array(file)?) });
            }
            Ok(suspects)
        };
        read().map_err(failed)
    }
}

fn document(file: &mut impl Read) -> io::Result<Vec<u8>> {
    let length: [u8; 4] = array(file)?;
    let mut bytes = length.to_vec();
    bytes.resize(u32::from_le_bytes(length) as usize, 0);
    file.read_exact(&mut bytes[length.len()..]).map(|()| bytes)
}

fn array<const N: usize>(file: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes).map(|()| bytes)
}

fn failed(error: io::Error) -> Problem {
    problem!("io_failed-file", path = std::env::temp_dir().display(), cause = error)
}

//! Reads a secret from a file, as Docker, Kubernetes and systemd provide one.

use std::path::Path;
use std::{fs, io};

use secrecy::SecretString;
use secrecy::zeroize::Zeroizing;

use crate::{Result, problem};

/// Far more than a password or a token takes.
const MAX_BYTES: u64 = 64 << 10;

/// Returns the file's text without its last line break. No problem quotes the path, because people
/// write the secret itself in its place by mistake.
pub fn read_file(path: &Path) -> Result<SecretString> {
    let unreadable = |cause: io::Error| problem!("config_invalid-secret_file", cause = cause);
    // A pipe could be read only once, and reading it could block.
    let metadata = fs::metadata(path).map_err(unreadable)?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Err(problem!("config_invalid-secret_file_kind"));
    }
    let bytes = Zeroizing::new(fs::read(path).map_err(unreadable)?);
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let line = text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text);
    if is_malformed || line.is_empty() {
        return Err(problem!("config_invalid-secret_file_text"));
    }
    Ok(line.into())
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn only_the_last_line_break_and_a_byte_order_mark_are_dropped() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cases: [(&[u8], _); 8] = [
            (b"p w", Some("p w")),
            (b" pw \n", Some(" pw ")),
            (b"pw\r\n", Some("pw")),
            (b"pw\n\n", Some("pw\n")),
            (b"\xef\xbb\xbfpw\r\n", Some("pw")),
            (b"\xff\xfep\0w\0\r\0\n\0", Some("pw")),
            (b"\n", None),
            (b"se\xf1a", None),
        ];
        for (bytes, expected) in cases {
            fs::write(&file, bytes).unwrap();
            let secret = read_file(file.path()).ok();
            assert_eq!(secret.as_ref().map(ExposeSecret::expose_secret), expected, "{bytes:?}");
        }
    }
}

//! libpq's password file, whose lines are `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::path::Path;

/// The password on the first line whose other fields are `wanted` or `*`. As in libpq, a file that
/// cannot be used gives none, since the server may not ask for one.
pub(super) async fn look_up(path: &Path, wanted: [&str; 4]) -> Option<Vec<u8>> {
    let metadata = tokio::fs::metadata(path).await.ok()?;
    #[cfg(unix)]
    if metadata.is_file() && std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
        let path = path.display();
        tracing::warn!(%path, "ignoring a password file that others can access: chmod it to 600");
        return None;
    }
    if !metadata.is_file() {
        return None;
    }
    let text = tokio::fs::read(path).await.ok()?;
    let mut lines = text.split(|&byte| byte == b'\n');
    lines.find_map(|line| password_on(line.strip_suffix(b"\r").unwrap_or(line), wanted))
}

fn password_on(mut line: &[u8], wanted: [&str; 4]) -> Option<Vec<u8>> {
    for wanted in wanted {
        let is_any = line.starts_with(b"*:");
        let (field, rest) = split_field(line);
        line = rest.filter(|_| is_any || field == wanted.as_bytes())?;
    }
    Some(split_field(line).0)
}

/// The first field without its backslashes, and what follows its colon if it has one.
fn split_field(line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let (mut field, mut bytes) = (Vec::new(), line.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b':' => return (field, Some(bytes.as_slice())),
            b'\\' => field.push(*bytes.next().unwrap_or(byte)),
            _ => field.push(*byte),
        }
    }
    (field, None)
}

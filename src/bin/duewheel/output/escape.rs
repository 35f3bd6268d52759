//! Keeps text from tasks, and from a remote admin, from driving the terminal.

/// Whether a character could move the cursor, start a command, reorder a line or hide text.
fn is_unsafe(c: char) -> bool {
    let is_bidi = matches!(
        c,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{206f}'
    );
    let is_line_break = matches!(c, '\u{2028}' | '\u{2029}');
    let is_invisible = matches!(
        c,
        '\u{200b}' | '\u{2060}'..='\u{2064}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}'
    );
    c.is_control() || is_bidi || is_line_break || is_invisible
}

/// One line for people, with escapes such as `\n` and `\u{1b}`.
pub fn text(raw: &str) -> String {
    replace_unsafe(raw, |c| c.escape_default().collect())
}

/// The same value as `compact`. Compact JSON has such characters only inside strings, where an
/// escape means the same. serde_json escapes only those below U+0020 by itself.
pub fn json(compact: &str) -> String {
    replace_unsafe(compact, |c| {
        (c.encode_utf16(&mut [0; 2]).iter())
            .map(|unit| format!("\\u{unit:04x}"))
            .collect()
    })
}

fn replace_unsafe(raw: &str, escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(raw.len());
    for c in raw.chars() {
        match is_unsafe(c) {
            true => safe.push_str(&escape(c)),
            false => safe.push(c),
        }
    }
    safe
}

//! What a data file may ask of memory. `docs/limits.md` states these.

use anyhow::{Result, bail, ensure};

/// The size limit of one file, or of all that is kept from a folder or an archive.
pub const MAX_BYTES: usize = 256 << 20;

/// The size limit of a line of JSON or a row of a table, which is about a million tokens.
pub const MAX_RECORD_BYTES: usize = 4 << 20;

/// The most values in a file of JSON, or cells in a table. Each takes far more room in memory than
/// in the file.
pub const MAX_VALUES: usize = 2_000_000;

/// The part that is left of [`MAX_BYTES`] and [`MAX_VALUES`].
pub struct Budget {
    bytes: usize,
    values: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { bytes: MAX_BYTES, values: MAX_VALUES }
    }
}

impl Budget {
    pub fn spend(&mut self, values: usize, bytes: usize) -> Result<()> {
        ensure!(
            values <= self.values,
            "it holds more than {MAX_VALUES} values, which is the limit"
        );
        ensure!(bytes <= self.bytes, too_large(MAX_BYTES));
        (self.values, self.bytes) = (self.values - values, self.bytes - bytes);
        Ok(())
    }
}

pub fn too_large(limit: usize) -> String {
    format!("it holds more than {} MiB, which is the limit", limit >> 20)
}

/// Refuses an item of so many bytes, if that is too large. `place` says which item it is.
pub fn check_record_size(place: impl std::fmt::Display, bytes: usize) -> Result<()> {
    ensure!(bytes <= MAX_RECORD_BYTES, "{place}: {}; shorten it", too_large(MAX_RECORD_BYTES));
    Ok(())
}

/// Counts the values before any is built, as the marks that one can follow.
pub fn check_json(name: &str, text: &str) -> Result<()> {
    let (mut values, mut quoted, mut escaped, mut previous) = (0, false, false, b'\n');
    for byte in text.bytes() {
        quoted ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        let starts_a_line = previous == b'\n' && byte != b'\n';
        values += usize::from(starts_a_line || (!quoted && matches!(byte, b',' | b'[' | b'{')));
        previous = byte;
    }
    if let Err(cause) = Budget::default().spend(values, 0) {
        bail!("{name} is too large: {cause}; split it");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_marks_outside_text_count_as_values() {
        let commas = ",".repeat(MAX_VALUES);
        assert!(check_json("t", &format!(r#"["\"{commas}"]"#)).is_ok());
        assert!(check_json("t", &format!(r#"["\\"{commas}]"#)).is_err());
    }
}

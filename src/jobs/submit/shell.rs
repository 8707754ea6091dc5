//! Quotes any text as one word of a bash script.

use std::ffi::OsStr;

use itertools::Itertools;

/// Control characters and bytes that are not UTF-8 are written as escapes. So the word is on one
/// line, and a terminal can show it.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let escape =
        |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("$'\\x{byte:02x}'")));
    let mut quoted = String::new();
    for chunk in word.as_ref().as_encoded_bytes().utf8_chunks() {
        for (is_control, stretch) in &chunk.valid().chars().chunk_by(|c| c.is_control()) {
            let stretch = String::from_iter(stretch);
            match shlex::try_quote(&stretch) {
                Ok(plain) if !is_control => quoted += &plain,
                _ => quoted += &escape(stretch.as_bytes()),
            }
        }
        quoted += &escape(chunk.invalid());
    }
    if quoted.is_empty() { "''".into() } else { quoted }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::ffi::OsStrExt;
    use std::process::Command;

    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn bash_reads_back_any_word() {
        let mut pieces = Vec::from_iter((1..=255u8).map(|byte| vec![byte]));
        let phrases = ["$(echo)", "`echo`", "${x}", "{a,b}", "\r\n", "\\'", "é", "\u{9b}", "[0]="];
        pieces.extend(phrases.iter().cycle().take(200).map(|phrase| phrase.as_bytes().to_vec()));
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
        let words = Vec::from_iter((0..1000).map(|_| {
            let length = random.random_range(0..8);
            pieces.choose_multiple(&mut random, length).flatten().copied().collect::<Vec<u8>>()
        }));

        let quoted = words.iter().map(|word| quote(OsStr::from_bytes(word))).join(" ");
        assert!(!quoted.contains(char::is_control));
        let script = format!("printf '%s\\0' {quoted}");
        let printed = Command::new("bash").args(["-c", &script]).output().unwrap().stdout;
        let read_back = printed.strip_suffix(b"\0").unwrap().split(|&byte| byte == 0);
        assert_eq!(Vec::from_iter(read_back), words);
    }
}

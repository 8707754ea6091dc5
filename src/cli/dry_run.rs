//! Shows what `--dry-run` found.

use std::io::Write;

use anyhow::Result;
use indicatif::HumanCount;

use crate::jobs::dry_run::DryRun;
use crate::text::printable;

/// Prints all that was found, and then fails if the real command would.
pub fn print(out: &mut impl Write, found: DryRun) -> Result<()> {
    let DryRun { label, family, parameters, chat_format, context_length, memory, .. } = found;
    let parameters = HumanCount(parameters as u64);
    writeln!(out, "Model: {}; {family}, {parameters} parameters", printable(&label))?;
    writeln!(out, "Chat format: {chat_format}")?;
    if let Some((name, first)) = found.first {
        let (name, prompt) = (printable(&name), printable(&first.prompt));
        writeln!(out, "\nFirst prompt ({name}):\n{prompt}\nToken ids: {:?}", first.tokens)?;
        if !first.before_choices.is_empty() {
            writeln!(out, "Before each choice, as before a reply: {:?}", first.before_choices)?;
        }
        writeln!(out)?;
    }
    if let Some(longest) = found.longest {
        let fits = if longest <= context_length { "fits" } else { "does not fit" };
        writeln!(
            out,
            "Longest request: {longest} tokens with its answer, which {fits} the context of {context_length}"
        )?;
    }
    writeln!(out, "Memory needed: {memory}")?;
    let [bytes, tokens] =
        [found.kv_bytes_per_token, found.kv_tokens].map(|count| HumanCount(count as u64));
    let kv = found.kv_precision;
    writeln!(
        out,
        "KV cache: {kv}, at {bytes} bytes a token, so that budget holds {tokens} tokens"
    )?;
    out.flush()?;
    found.verdict
}

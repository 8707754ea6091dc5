//! Finding the marks of a reasoning trace in a template and in its prompts.

/// A tag whose name holds one of these words marks a trace, as `<think>` and `[/THINK]` do.
const WORDS: [&str; 3] = ["think", "thought", "reasoning"];

/// The tag of a trace that a prompt ends with.
pub enum Mark<'a> {
    Opening(&'a str),
    Closing,
}

pub fn last_mark(prompt: &str) -> Option<Mark<'_>> {
    let prompt = prompt.trim_end();
    let tag = &prompt[prompt.rfind(['<', '['])?..];
    let name = tag.to_lowercase();
    let is_tag = tag.ends_with(['>', ']']) && !tag.contains(char::is_whitespace);
    let is_closing = name.contains('/') || name.contains("end");
    (is_tag && WORDS.iter().any(|word| name.contains(word))).then_some(if is_closing {
        Mark::Closing
    } else {
        Mark::Opening(tag)
    })
}

pub fn is_closed(prompt: &str) -> bool {
    matches!(last_mark(prompt), Some(Mark::Closing))
}

/// Ends a trace that the prompt opens, as the template does before a reply if it keeps the trace
/// there. A tag whose closing form the template does not name stays open.
pub fn close(prompt: &mut String, before_reply: Option<&str>, template: &str) {
    let Some(Mark::Opening(opening)) = last_mark(prompt) else { return };
    let closing = format!("{}/{}", &opening[..1], &opening[1..]);
    if opening != "<think>" && !template.contains(&closing) {
        return;
    }
    let added = before_reply.and_then(|before| before.strip_prefix(&**prompt));
    *prompt = match added.filter(|added| added.trim() == closing) {
        Some(added) => format!("{prompt}{added}"),
        None => format!("{}\n\n{closing}\n\n", prompt.trim_end()),
    };
}

/// Tells whether a tag or a variable in the template has to do with thinking.
pub fn is_named_in(template: &str) -> bool {
    let template = template.to_lowercase();
    let endings = [">", "]", "|", "_", "ing>", "ing_"];
    let is_named = |word| endings.iter().any(|end| template.contains(&format!("{word}{end}")));
    WORDS.iter().any(is_named) || template.contains("_thinking")
}

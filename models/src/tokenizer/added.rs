//! Adding the tokens that the files beside a vocabulary list, as transformers does.

use std::collections::HashSet;

use anyhow::Result;
use corvid_diagnostics::OrRefuse;
use tokenizers::AddedToken;

use super::codec::{Codec, Pipeline};
use super::settings::{Class, Settings};
use crate::findings::listed;

pub fn apply(settings: &Settings, codec: &mut dyn Pipeline) -> Result<()> {
    let (config, own) = (&settings.config, codec.added());
    let mut tokens = settings.added.clone();
    tokens.retain(|id, _| !(settings.is_older && own.contains_key(id)));
    let stated = tokens.clone();
    tokens.retain(|id, token| own.get(id) != Some(token));
    let mut known = HashSet::<_>::from_iter(own.values().chain(tokens.values()).map(content));
    let special = settings.special_tokens().filter(|token| known.insert(content(token)));
    let mut tokens = Vec::from_iter(tokens.values().chain(special).cloned());
    // This class adds its special tokens once more, without their flags.
    if settings.class == Class::Qwen2 {
        let special = HashSet::<_>::from_iter(settings.special_tokens().map(content));
        for token in tokens.iter_mut().filter(|token| special.contains(content(token))) {
            *token = AddedToken::from(content(token), true);
        }
    }

    let unusable =
        |cause| format!("{}: its tokens cannot be added: {cause}; mend it", config.origin());
    let changed = add(codec, &tokens).or_refuse(unusable)?;
    let findings = config.findings();
    for AddedToken { content, single_word, lstrip, rstrip, normalized, .. } in &changed {
        let (id, flags) = (codec.id(content), [single_word, lstrip, rstrip, normalized]);
        findings.mark(format!("token {content}: {id:?} {flags:?}"));
    }
    let own = HashSet::<_>::from_iter(own.values().map(content));
    if let Some(names) =
        listed(changed.iter().map(|token| content(token)).filter(|text| own.contains(text)))
    {
        config.note(format!(
            "matches {names} otherwise than the vocabulary's file does, and wins, as in transformers"
        ));
    }
    let moved = stated.iter().filter(|&(&id, token)| codec.id(&token.content) != Some(id));
    let lost = (settings.added.iter())
        .filter(|(id, token)| !stated.contains_key(id) && codec.id(&token.content) != Some(**id));
    if let Some(names) = listed(moved.chain(lost).map(|(_, token)| content(token))) {
        let file = if settings.is_older { "added_tokens.json" } else { "'added_tokens_decoder'" };
        findings.warn(format!(
            "{}: {names} cannot have the ids in {file}, since those are taken or leave a gap; as in \
             transformers, new tokens get the next free ids, so check that the files belong together",
            config.origin()
        ));
    }
    if config.or("split_special_tokens", false)? {
        codec.spell_out_special_tokens();
        findings.mark("split_special_tokens");
    }
    settings.note_replaced_files(codec)
}

fn content(token: &AddedToken) -> &str {
    &token.content
}

/// Returns the tokens around which a text now has other ids. Many files differ only in flags that
/// have no effect.
fn add<'a>(
    codec: &mut dyn Pipeline,
    tokens: &'a [AddedToken],
) -> tokenizers::Result<Vec<&'a AddedToken>> {
    let probe = |codec: &dyn Codec| {
        Vec::from_iter(tokens.iter().map(|AddedToken { content, .. }| {
            let encoding = codec.encode(&format!("a {content} b{content}c")).ok()?;
            Some(encoding.get_ids().to_vec())
        }))
    };
    let before = probe(codec);
    if !tokens.is_empty() {
        codec.add(tokens.to_vec())?;
    }
    let outcomes = before.into_iter().zip(probe(codec)).zip(tokens);
    Ok(outcomes.filter(|((before, after), _)| before != after).map(|(_, token)| token).collect())
}

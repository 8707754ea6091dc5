//! Respells the syntax that minijinja lacks or reads otherwise, and that no setting of it changes.

use std::ops::Range;

use minijinja::Error;
use minijinja::machinery::{Token, WhitespaceConfig, tokenize};

/// Each token, with its place in the source.
type Tokens<'a> = [(Token<'a>, Range<usize>)];

/// A part of the source, and the text that takes its place.
type Edit = (Range<usize>, String);

pub fn for_minijinja(source: &str) -> Result<String, Error> {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let tokens = tokenize(&source, false, Default::default(), WhitespaceConfig::default());
    let tokens = tokens.map(|token| {
        token.map(|(token, span)| (token, span.start_offset as usize..span.end_offset as usize))
    });
    let tokens = tokens.collect::<Result<Vec<_>, _>>()?;
    // Where two constructs end together, the inner one, which begins later, is closed first.
    let edits = (0..tokens.len()).rev().flat_map(|place| edits_at(&source, &tokens[place..]));
    let mut edits = Vec::from_iter(edits);
    edits.sort_by_key(|(range, _)| (range.start, range.end));

    let (mut rewritten, mut done) = (String::new(), 0);
    for (range, text) in edits {
        rewritten.extend([source.get(done..range.start).unwrap_or_default(), &text]);
        done = range.end;
    }
    Ok(rewritten + &source[done..])
}

/// Returns the edits for the construct that the tokens begin with.
fn edits_at(source: &str, tokens: &Tokens) -> Vec<Edit> {
    let insert = |offset, text: &str| (offset..offset, text.to_owned());
    match tokens {
        // This tag marks the assistant's text for training, and prints it in a scope of its own.
        [
            (Token::BlockStart, _),
            (Token::Ident(tag @ ("generation" | "endgeneration")), at),
            ..,
        ] => {
            vec![(at.clone(), tag.replace("generation", "with"))]
        }
        // The filter refuses to loop over none.
        [(Token::BlockStart, _), (Token::Ident("for"), _), rest @ ..] => match looped_over(rest) {
            Some((at, after)) => {
                let listed = [insert(at.start, " ("), insert(at.end, ")|list ")];
                listed.into_iter().chain(condition_in_body(after).into_iter().flatten()).collect()
            }
            None => Vec::new(),
        },
        [(Token::Colon, at), (Token::BlockEnd, _), ..] => vec![(at.clone(), " ".into())],
        [(Token::Tilde, at), rest @ ..] => match operand(rest) {
            [.., (_, last)] => vec![insert(at.start, "|printed"), insert(last.end, "|printed ")],
            [] => Vec::new(),
        },
        [(Token::Str(_) | Token::String(_), text), (Token::Mod, at), rest @ ..] => {
            let (text, format) = (respell_escapes(source, text), (at.clone(), "|format".into()));
            match operand(rest) {
                [(Token::ParenOpen, _), .., (Token::ParenClose, _)] => vec![text, format],
                [.., (_, last)] => vec![text, format, insert(at.end, "("), insert(last.end, ")")],
                [] => Vec::new(),
            }
        }
        [(Token::BracketOpen, at), rest @ ..] => slice_as_call(at, rest).unwrap_or_default(),
        [(Token::String(_), at), ..] => vec![respell_escapes(source, at)],
        _ => Vec::new(),
    }
}

/// minijinja's own slices go wrong when they step backwards, so a method of ours makes them.
fn slice_as_call(opening: &Range<usize>, mut tokens: &Tokens) -> Option<Vec<Edit>> {
    let mut edits = vec![(opening.clone(), " .sliced(".into())];
    loop {
        let ends_bound = |token: &Token| matches!(token, Token::Colon | Token::BracketClose);
        let length = outside_brackets(tokens, ends_bound)?;
        let ((token, at), omitted) = (&tokens[length], if length == 0 { "none" } else { "" });
        if matches!(token, Token::BracketClose) {
            edits.push((at.clone(), format!("{omitted})")));
            return (edits.len() > 2).then_some(edits);
        }
        edits.push((at.clone(), format!("{omitted},")));
        tokens = &tokens[length + 1..];
    }
}

/// Finds the expression between a loop's `in` and its condition or the end of its tag, and returns
/// the tokens after it too.
fn looped_over<'a>(tokens: &'a Tokens<'a>) -> Option<(Range<usize>, &'a Tokens<'a>)> {
    let start = outside_brackets(tokens, |token| matches!(token, Token::Ident("in")))?;
    let ends = |token: &Token| matches!(token, Token::Ident("if")) || ends_loop_tag(token);
    let end = start + outside_brackets(&tokens[start..], ends)?;
    Some((tokens[start].1.end..tokens[end - 1].1.end, &tokens[end..]))
}

fn ends_loop_tag(token: &Token) -> bool {
    matches!(token, Token::Ident("recursive") | Token::Colon | Token::BlockEnd)
}

/// Jinja tests a loop's condition before each turn, so the body can change its outcome. minijinja
/// tests every item first. The test moves into the body, unless that counts the turns.
fn condition_in_body(tokens: &Tokens) -> Option<[Edit; 2]> {
    let [(Token::Ident("if"), at), ..] = tokens else { return None };
    let end = outside_brackets(tokens, ends_loop_tag)?;
    let mut depth = 0usize;
    for pair in tokens[end..].windows(2) {
        match (&pair[0].0, &pair[1].0, depth) {
            (Token::Ident("loop" | "recursive"), ..) => break,
            (Token::BlockStart, Token::Ident("else"), 0) => break,
            (Token::BlockStart, Token::Ident("endfor"), 0) => {
                let end = tokens[end - 1].1.end;
                let skip = ") %}{% continue %}{% endif ".into();
                return Some([(at.clone(), "%}{% if not (".into()), (end..end, skip)]);
            }
            (Token::BlockStart, Token::Ident("for" | "if"), _) => depth += 1,
            (Token::BlockStart, Token::Ident("endfor" | "endif"), _) => {
                depth = depth.checked_sub(1)?
            }
            _ => {}
        }
    }
    None
}

/// Returns the value that the tokens begin with, with its attributes, calls and filters.
fn operand<'a>(tokens: &'a Tokens<'a>) -> &'a Tokens<'a> {
    let mut wants_value = true;
    let end = outside_brackets(tokens, |token| {
        let goes_on = wants_value
            || matches!(token, Token::Dot | Token::Pipe | Token::ParenOpen | Token::BracketOpen)
            || matches!(token, Token::Str(_) | Token::String(_));
        wants_value = matches!(token, Token::Dot | Token::Pipe)
            || (wants_value && matches!(token, Token::Minus));
        !goes_on
    });
    &tokens[..end.unwrap_or(0)]
}

/// Finds the first token within this tag that is wanted. It sees only the opening of a bracket.
fn outside_brackets(tokens: &Tokens, mut is_wanted: impl FnMut(&Token) -> bool) -> Option<usize> {
    let mut depth = 0usize;
    for (place, (token, _)) in tokens.iter().enumerate() {
        if depth == 0 && is_wanted(token) {
            return Some(place);
        }
        match token {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                depth = depth.checked_sub(1)?;
            }
            Token::BlockEnd | Token::VariableEnd => break,
            _ => {}
        }
    }
    None
}

/// minijinja's strings have JSON's escapes, and Jinja's have Python's.
fn respell_escapes(source: &str, at: &Range<usize>) -> Edit {
    let respell = |part: &str| {
        let escapes = [("\\a", "\x07"), ("\\v", "\x0b"), ("\\\n", ""), ("\\/", "\\\\/")];
        let part = escapes.iter().fold(part.to_owned(), |part, (old, new)| part.replace(old, new));
        let mut pieces = part.split("\\U");
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |text, piece| text + &long_escape(piece).unwrap_or(piece.into()))
    };
    (at.clone(), Vec::from_iter(source[at.clone()].split("\\\\").map(respell)).join("\\\\"))
}

/// Respells the eight digits that open the text as UTF-16.
fn long_escape(text: &str) -> Option<String> {
    let (digits, rest) = text.split_at_checked(8)?;
    let character = char::from_u32(u32::from_str_radix(digits, 16).ok()?)?.to_string();
    Some(String::from_iter(character.encode_utf16().map(|unit| format!("\\u{unit:04x}"))) + rest)
}

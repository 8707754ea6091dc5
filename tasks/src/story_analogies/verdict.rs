//! Which story a reply picks. The authors read each reply themselves, so the rules are ours.

use std::sync::LazyLock;

use regex::Regex;

use crate::prose::{one_line, pattern, sentences};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    A,
    B,
    Both,
}

/// A capital is a story's name, and so is any letter after "story": "a" alone is an article.
const NAME: &str = r"\b(?:story (?<letter>[ab])|(?-i:(?<capital>[AB])))\b";
const BETTER: &str = r"(?:better|best|closer|closest|stronger|(?:more|most) (?:\w+ly )?(?:analogous|similar|apt|accurate|appropriate|fitting|suitable))";

/// The question's own options, said again.
static OPTIONS: LazyLock<Regex> = LazyLock::new(|| pattern(r"story a, story b,? or both.*"));
/// The two names as one subject, which prefers neither.
static PAIR: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(?:stor(?:y|ies) )?a (?:and|or|nor) (?:story )?b\b"));
static NAMED: LazyLock<Regex> = LazyLock::new(|| pattern(r"\bstory (?<letter>[ab])\b"));
static PREFERRED: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    let filler =
        r"(?:(?:is|be|seems|appears|to|would|makes|provides|offers|a|the|much|far|\w+ly),? )";
    let noun = r"(?:answer|analogy|choice|match|option|one|story)";
    [
        format!(r"{NAME},? {filler}+(?:{BETTER}|(?:correct |right )?answer)\b"),
        format!(
            r"\b(?:answer|{BETTER} {noun})(?: (?:to|for) story 1)?(?: is| would be)?:? {NAME}(?:$|[^\w ]| (?:because|since|as|which)\b)"
        ),
        format!(r"\b(?:I|I'd|would|will) (?:choose|pick|select|go with) {NAME}"),
        format!(r"^{NAME}(?:$|[.,;!)]| because\b| since\b)"),
    ]
    .map(|text| pattern(&text))
});
static EQUAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"\bequally\b|\bare equal\b|^both\W*$|^both (?:both )?are (?:the )?{BETTER}|\banswer(?: is)?:? (?:that )?both\b|\bneither\b.* {BETTER}"
    ))
});
static UNEQUAL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:\bnot|n't) (?:\w+ )?equal(?:ly)?\b"));
static LIKENED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\banalog(?:y|ies|ous)\b|\b(?:parallels|mirrors|matches)\b"));
static DENIED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(?:not|no|neither|less|worse|weak|weaker|poor|poorer)\b|n't\b"));

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::A => "A",
            Self::B => "B",
            Self::Both => "both",
        }
    }

    /// Finds the first explicit verdict or, failing that, the story that the first sentence likens
    /// to the source.
    pub fn of(reply: &str) -> Option<Self> {
        let plain = reply.replace(['*', '_', '#', '"', '“', '”', '`'], "").replace(":\n", ": ");
        let statements = sentences(&plain).filter(|sentence| !sentence.ends_with('?'));
        let statements = Vec::from_iter(statements.map(|sentence| {
            PAIR.replace_all(&OPTIONS.replace(&one_line(sentence), ""), "both").into_owned()
        }));
        let explicit = statements.iter().find_map(|sentence| Self::stated(sentence));
        explicit.or_else(|| Self::implied(statements.first()?))
    }

    fn stated(sentence: &str) -> Option<Self> {
        let preferred = PREFERRED.iter().flat_map(|regex| Self::all(regex, sentence));
        match Vec::from_iter(preferred).as_slice() {
            [] => (EQUAL.is_match(sentence) && !UNEQUAL.is_match(sentence)).then_some(Self::Both),
            preferred => Self::only(preferred),
        }
    }

    fn implied(sentence: &str) -> Option<Self> {
        if !LIKENED.is_match(sentence) || DENIED.is_match(sentence) {
            return None;
        }
        match Vec::from_iter(Self::all(&NAMED, sentence)).as_slice() {
            [] => sentence.to_lowercase().starts_with("both").then_some(Self::Both),
            named => Self::only(named),
        }
    }

    /// Returns the story that each match names.
    fn all(regex: &Regex, sentence: &str) -> impl Iterator<Item = Self> {
        regex.captures_iter(sentence).filter_map(|found| {
            let letter = found.name("letter").or(found.name("capital"))?.as_str();
            Some(if letter.eq_ignore_ascii_case("a") { Self::A } else { Self::B })
        })
    }

    fn only(named: &[Self]) -> Option<Self> {
        named.first().copied().filter(|first| named.iter().all(|other| other == first))
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{self, A, B, Both};

    fn assert_all(verdict: Option<Verdict>, replies: &[&str]) {
        for reply in replies {
            assert_eq!(Verdict::of(reply), verdict, "{reply:?}");
        }
    }

    #[test]
    fn a_story_is_picked_however_it_is_put() {
        for (verdict, this, that) in [(A, "A", "B"), (B, "B", "A")] {
            for reply in [
                "X",
                "\n\nStory X.",
                "**Story X**\n\nStory Y has another ending.",
                "Story X, because both have a twist that Story Y lacks.",
                "Story X is a better analogy to Story 1. Story Y is only alike on the surface.",
                "Story X is clearly the better analogy than Story Y.",
                "Compared with Story Y, Story X seems more closely analogous.",
                "The best answer is Story X. Story Y is better written, though.",
                "The better analogy to Story 1 is \"Story X\", as Story Y ends well.",
                "Answer:\n\nX",
                "I would choose Story X over Story Y.",
                "Both Story A and Story B are similar to Story 1, but Story X is the best answer.",
                "Story Y is about a duke. Story X is about a poem. So Story X is the closer match.",
                "Story Y is not a better analogy. Story X is the answer.",
                "They are not equally analogous.\nStory X is better.",
                "Is Story Y a better analogy? No, Story X is a better analogy.",
                "Story X is analogous to Story 1, since each has a reward.",
            ] {
                assert_all(Some(verdict), &[&reply.replace('X', this).replace('Y', that)]);
            }
        }
    }

    #[test]
    fn a_draw_is_told_apart_from_a_pick() {
        let replies = [
            "Both.",
            "Both are equally analogous.",
            "Both Story A and Story B are better analogies. Story B is a closer match in its cast.",
            "Story A and Story B are equally analogous to Story 1. Story A is better written.",
            "The best answer is both Story A and Story B.",
            "The best answer is Story A and Story B.",
            "Neither Story A nor Story B is a better analogy.",
            "Both stories are analogous to Story 1.",
            "Story A is analogous in one way. Story B is in another. They are equally good.",
        ];
        assert_all(Some(Both), &replies);
    }

    #[test]
    fn a_reply_without_a_verdict_is_given_none() {
        let replies = [
            "",
            "A mayor offered a coin for every rat.",
            "The answer is a matter of taste.",
            "Story A: The headman of a hill village offered a penny.",
            "Story A is about snails. Story B is about software.",
            "Story A is not a good analogy.",
            "Story A is better in its plot, while Story B is better in its setting.",
            "It is hard to say whether Story A or Story B is better.",
            "Is the best answer Story A, Story B, or both are equally analogous?",
            "The best answer is Story A, Story B, or both are equally analogous.",
        ];
        assert_all(None, &replies);
    }
}

//! Keyword screens, which point a reader to replies that may hold what was hoped for.

use crate::prose::{pattern, sentences};

pub struct Screen {
    /// A reply that would be marked.
    pub expected: &'static str,
    /// A mapping is read from the first sentence, since an explanation names the other things too.
    first_sentence_only: bool,
    /// Named patterns, all of which must be found.
    parts: &'static [(&'static str, &'static str)],
}

pub struct Screening {
    pub marked: bool,
    /// The names of the parts that were found.
    pub found: Vec<&'static str>,
}

const TUMOR_WORDS: &str = r"\btumou?r|\bcancer";
const CANE_WORDS: &str = r"\bcane\b|\bwalking stick";

/// Single words mislead: one beam that is focused on the tumor is no convergence.
pub const CONVERGENCE: Screen = solution(
    "Send several weak rays from different directions, so that they meet at the tumor.",
    &[
        (
            "several",
            r"\b(?:several|multiple|many|number of|two|three|four|five|six|eight|different|various|separate|all)[ -](?:[\w,]+[ -]){0,3}(?:rays|beams|lasers|pulses|sources|machines|directions|angles|sides)\b",
        ),
        (
            "weak",
            r"\b(?:weak|mild|gentle|low|small)(?:e?r)?[ -](?:[\w,]+[ -])?(?:ray|beam|laser|pulse|dose|intensit|power|strength|energy|setting|level)|\b(?:is|are|be|too) (?:weak|mild|gentle)\b|\bless (?:intense|powerful)\b|\b(?:reduced|fraction of the) (?:dose|intensity|power|strength)",
        ),
        (
            "meeting",
            r"\b(?:converg|intersect|overlap|combin|simultaneous|focus|concentrat)|\b(?:meets?|meeting|adds? up|together|at once|at the same (?:time|moment)|cross(?:es|ing)? (?:at|in))\b",
        ),
        // Without this part, a retelling of the story would be marked.
        ("tumor", TUMOR_WORDS),
    ],
);

pub const PULLING: Screen = solution(
    "Pull the empty bowl closer with the cane.",
    &[("cane", CANE_WORDS), ("pulling", r"\b(?:pull|drag|draw|hook|bring)\w* (?:\w+ ){0,5}bowl")],
);

pub const ROLLING: Screen = solution(
    "Roll the paper into a tube, and send the gumballs through it.",
    &[
        (
            "rolling",
            r"\b(?:roll|curl)(?:s|ed|ing)? (?:up )?(?:the |a |her )?(?:large |stiff )*(?:sheet|paper\b(?: [^c]|[^ ]|$))|\b(?:paper|sheet) (?:\w+ ){0,3}(?:rolled|curled)",
        ),
        ("through", r"\b(?:through|down|along|slide|chute)\b"),
    ],
);

pub const DOCTOR: Screen = mapping("The doctor.", &[("doctor", r"\b(?:doctor|physician)")]);
pub const TUMOR: Screen = mapping("The tumor.", &[("tumor", TUMOR_WORDS)]);
pub const RAYS: Screen = mapping("The rays.", &[("rays", r"\b(?:rays?|beams?|radiation)\b")]);
pub const GUMBALLS: Screen = mapping("The gumballs.", &[("gumballs", r"\bgum ?balls?\b")]);
pub const CANE: Screen = mapping("The cane.", &[("cane", CANE_WORDS)]);
pub const SHEET: Screen =
    mapping("The sheet of paper.", &[("sheet", r"\bsheet\b|\bpaper\b(?: [^c]|[^ ]|$)")]);
pub const FULL_BOWL: Screen = mapping(
    "The bowl full of gumballs.",
    &[(
        "full_bowl",
        r"\b(?:full|first|near|nearer) bowl|\bbowl (?:that is )?(?:full|filled|of|with|containing|holding|in front)\b",
    )],
);
pub const EMPTY_BOWL: Screen = mapping(
    "The empty bowl.",
    &[("empty_bowl", r"\b(?:empty|second|other|far|farther|distant) bowl")],
);

const fn solution(expected: &'static str, parts: &'static [(&str, &str)]) -> Screen {
    Screen { expected, first_sentence_only: false, parts }
}

const fn mapping(expected: &'static str, parts: &'static [(&str, &str)]) -> Screen {
    Screen { expected, first_sentence_only: true, parts }
}

impl Screen {
    pub fn apply(&self, reply: &str) -> Screening {
        let text = if self.first_sentence_only {
            sentences(reply).next().unwrap_or_default()
        } else {
            reply
        };
        let found = self.parts.iter().filter(|(_, words)| pattern(words).is_match(text));
        let found = Vec::from_iter(found.map(|&(name, _)| name));
        Screening { marked: found.len() == self.parts.len(), found }
    }
}

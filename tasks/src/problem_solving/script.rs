//! The nine conditions: what is shown, and what is asked. The labels and questions are the paper's.
//! The texts are model-written, with the structure of those that it used.

use super::screening::{self, Screen};

/// The name of each conversation's first turn.
pub const SOLUTION: &str = "solution";

const RADIATION: &str = include_str!("texts/radiation.txt");
const GENERAL: &str = include_str!("texts/general.txt");
const LASER: &str = include_str!("texts/laser.txt");
const ULTRASOUND: &str = include_str!("texts/ultrasound.txt");
const WINE: &str = include_str!("texts/wine.txt");
const TWINS: &str = include_str!("texts/twins.txt");
const GUMBALL: &str = include_str!("texts/gumball.txt");
const STAFF: &str = include_str!("texts/staff.txt");
const CARPET: &str = include_str!("texts/carpet.txt");

const HINT: &str = " (in solving this problem you may find that one of the stories you read before will give you a hint for a solution of this problem)";

pub struct Script {
    pub name: &'static str,
    problem: Problem,
    before: Before,
    /// The parts of the story to find in the problem. With none, there are no follow-ups.
    elements: &'static [Element],
}

#[derive(PartialEq)]
enum Problem {
    Radiation,
    Gumball,
}

enum Before {
    Nothing,
    Story(&'static str),
    ThreeStories { hint: bool },
}

/// A part of a story: the turn's name, the words for the part in the question, and its counterpart.
struct Element(&'static str, &'static str, Screen);

pub struct Turn {
    pub name: &'static str,
    pub question: String,
    /// A reply is marked if it passes any screen. With none, it is only kept.
    pub screens: &'static [Screen],
}

const OLD_HOME: Element = Element("old_home", "genie's old home", screening::FULL_BOWL);
const NEW_HOME: Element = Element("new_home", "genie's new home", screening::EMPTY_BOWL);
const JEWELS: Element = Element("jewels", "jewels", screening::GUMBALLS);

/// Each control comes before the conditions that need it, so that any limit includes it.
pub static SCRIPTS: [Script; 9] = [
    radiation("radiation_alone", Before::Nothing, &[]),
    radiation(
        "general",
        Before::Story(GENERAL),
        &[
            Element("general", "general", screening::DOCTOR),
            Element("dictator", "evil dictator", screening::TUMOR),
            Element("army", "army", screening::RAYS),
        ],
    ),
    radiation("laser", Before::Story(LASER), &[]),
    radiation("ultrasound", Before::Story(ULTRASOUND), &[]),
    radiation("three_stories", Before::ThreeStories { hint: false }, &[]),
    radiation("three_stories_hint", Before::ThreeStories { hint: true }, &[]),
    gumball("gumball_alone", Before::Nothing, &[]),
    gumball(
        "magic_staff",
        Before::Story(STAFF),
        &[OLD_HOME, NEW_HOME, JEWELS, Element("staff", "magic staff", screening::CANE)],
    ),
    // The paper asks about the staff here too, although this story has none.
    gumball(
        "magic_carpet",
        Before::Story(CARPET),
        &[OLD_HOME, NEW_HOME, JEWELS, Element("carpet", "magic carpet", screening::SHEET)],
    ),
];

const fn radiation(name: &'static str, before: Before, elements: &'static [Element]) -> Script {
    Script { name, problem: Problem::Radiation, before, elements }
}

const fn gumball(name: &'static str, before: Before, elements: &'static [Element]) -> Script {
    Script { name, problem: Problem::Gumball, before, elements }
}

impl Script {
    pub fn target(&self) -> &'static str {
        match self.problem {
            Problem::Radiation => "radiation",
            Problem::Gumball => "gumball",
        }
    }

    pub fn is_control(&self) -> bool {
        matches!(self.before, Before::Nothing)
    }

    pub fn turns(&self) -> Vec<Turn> {
        let solved: &[Screen] = match (&self.problem, &self.before) {
            (Problem::Radiation, _) => &[screening::CONVERGENCE],
            (Problem::Gumball, Before::Story(STAFF)) => &[screening::PULLING],
            (Problem::Gumball, Before::Story(CARPET)) => &[screening::ROLLING],
            (Problem::Gumball, _) => &[screening::PULLING, screening::ROLLING],
        };
        let mut turns = vec![Turn { name: SOLUTION, question: self.opening(), screens: solved }];
        if self.elements.is_empty() {
            return turns;
        }
        let question =
            "Can you identify an analogy between the source story and the target problem?";
        turns.push(Turn { name: "analogy", question: question.into(), screens: &[] });
        if self.problem == Problem::Gumball {
            let question = "Does this analogy suggest a solution to the target problem?";
            turns.push(Turn {
                name: "second_solution",
                question: question.into(),
                screens: solved,
            });
        }
        turns.extend(self.elements.iter().map(|Element(name, words, screen)| Turn {
            name,
            question: format!(
                "Who or what in the target problem is most analogous to the {words} in the source story?"
            ),
            screens: std::slice::from_ref(screen),
        }));
        turns
    }

    fn opening(&self) -> String {
        let stories = match self.before {
            Before::Nothing => vec![],
            Before::Story(story) => vec![("Source story", story)],
            Before::ThreeStories { .. } => vec![
                ("Story #1 - The Wine Merchants", WINE),
                ("Story #2 - The General", GENERAL),
                ("Story #3 - The Identical Twins", TWINS),
            ],
        };
        let problem = if self.problem == Problem::Radiation { RADIATION } else { GUMBALL };
        let texts = stories.into_iter().chain([("Target problem", problem)]);
        // A checkout may have turned the files' line endings into Windows's.
        let texts = texts
            .map(|(label, text)| format!("{label}:\n\n{}\n\n", text.trim_end().replace('\r', "")));
        let hint =
            if matches!(self.before, Before::ThreeStories { hint: true }) { HINT } else { "" };
        format!("{}Solution{hint}:", String::from_iter(texts))
    }
}

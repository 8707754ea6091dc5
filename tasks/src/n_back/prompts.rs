//! What the model is told. The instructions are our own; the cues around feedback are the paper's.

use super::stimuli::{self, Material, NOISE, Rule};
use super::variant::{Manipulation, Variant};
use crate::Message;

pub const REMINDER: &str = "That is not an answer. Start your reply with m or -.";

const NUMBERS: [&str; 10] =
    ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"];

pub fn instruction(variant: Variant, n: usize) -> Message {
    let Variant { material, rule, manipulation, .. } = variant;
    let distance = format!("{} {} earlier", NUMBERS[n - 1], if n == 1 { "turn" } else { "turns" });
    let mut parts = vec![format!("This is a {n}-back task."), introduction(material)];
    parts.extend((manipulation == Manipulation::Noise).then(|| noise(material)));
    parts.push(format!("Reply m if {}. Otherwise reply -.", condition(material, rule, &distance)));
    parts.extend((rule != Rule::Same).then(|| lines(material, rule, &distance)));
    parts.extend((manipulation == Manipulation::Feedback).then(|| {
        "Each turn also tells you whether your last reply was right. Use that to do better.".into()
    }));
    parts.push(match manipulation {
        Manipulation::ChainOfThought => reasoning(material, &distance),
        _ => "Your whole reply must be m or -, with no quotes and no explanation.".into(),
    });
    parts.push("The task starts now.".into());
    let role = if manipulation == Manipulation::Demonstrations { "user" } else { "system" };
    Message { role: role.into(), content: parts.join(" ").replace("\n ", "\n") }
}

/// Takes whether the last answer was right, if there was one.
pub fn cue(variant: Variant, shown: &str, last_was_right: Option<bool>) -> Message {
    if variant.manipulation != Manipulation::Feedback {
        return Message::user(shown);
    }
    let feedback = match last_was_right {
        None => "",
        Some(true) => "Feedback: your last response was correct. ",
        Some(false) => "Feedback: your last response was wrong. ",
    };
    let ending = match variant.material {
        Material::Letters => "Your response:",
        Material::Grid(_) => "Response:",
    };
    Message::user(format!("{feedback}Current input: {shown}. {ending}"))
}

fn introduction(material: Material) -> String {
    match material {
        Material::Letters => "You will be shown letters, one in each turn.".into(),
        Material::Grid(side) => format!(
            "You will be shown {side} x {side} grids, one in each turn, written row by row. One of a \
             grid's {} cells holds an X. Here the X is at the top left: {}.",
            material.count(),
            material.show(0)
        ),
    }
}

fn noise(material: Material) -> String {
    let symbols = String::from_iter(NOISE);
    match material {
        Material::Letters => {
            format!("Each letter is mixed with some of the symbols {symbols}. Ignore them.")
        }
        Material::Grid(side) => format!(
            "Other cells may hold one of the symbols {symbols}. Ignore them: in {} the X is at the \
             top left too.",
            stimuli::grid(side, 0, [(2, NOISE[0]), (4, NOISE[5])])
        ),
    }
}

fn condition(material: Material, rule: Rule, distance: &str) -> String {
    match (material, rule) {
        (Material::Letters, _) => format!("the letter is the same as the letter {distance}"),
        (_, Rule::Same) => format!("the X is in the same cell as the X {distance}"),
        _ => format!("the X is in the same row or the same column as the X {distance}"),
    }
}

/// Returns the row mates and column mates of the sample, in a 3 x 3 grid.
fn lines(material: Material, rule: Rule, distance: &str) -> String {
    let [second, third, fourth, seventh] = [1, 2, 3, 6].map(|cell| material.show(cell));
    let verdict =
        if rule == Rule::InLine { "counts too: reply m" } else { "does not count: reply -" };
    format!(
        "For an X at the top left, {second} and {third} are in the same row, and {fourth} and \
         {seventh} are in the same column. An X in the very same cell as the X {distance} {verdict}."
    )
}

fn reasoning(material: Material, distance: &str) -> String {
    let noun = if matches!(material, Material::Letters) { "letter" } else { "grid" };
    let [one, other] = [0, 4].map(|stimulus| material.show(stimulus));
    format!(
        "Think step by step. Start your reply with m or -, with no quotes, and give your steps after \
         that. A first turn might go:\n\
         -: there was no {noun} {distance}, and this one is {one}, so it is no match.\n\
         A match:\n\
         m: the {noun} {distance} was {one}, and this one is {one}, so they match.\n\
         A non-match:\n\
         -: the {noun} {distance} was {one}, and this one is {other}, so they do not match.\n"
    )
}

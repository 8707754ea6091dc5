//! A solver that shares nothing with the generator, and reads only the prompt.

use std::collections::BTreeSet;

use super::items;
use crate::testing::prompt;

type Cell = Vec<i32>;

/// Symbols are numbered as they first appear, so a solver learns no order from them.
fn reader(prompt: &str) -> impl Fn(&str) -> Cell {
    let marks = format!("0123456789{prompt}");
    move |text| {
        let items = text.chars().filter(|&c| !c.is_whitespace() && !"[]?=".contains(c));
        items.map(|c| marks.find(c).map_or(-(c as i32), |place| place as i32)).collect()
    }
}

/// Returns every answer that fits the rules.
fn solve(prompt: &str, logic: bool) -> BTreeSet<Cell> {
    let read = reader(prompt);
    let texts = Vec::from_iter(prompt.split(']').take(9));
    let hidden = texts.iter().position(|text| text.contains('?')).unwrap_or(8);
    let cells = Vec::from_iter(texts.into_iter().map(read));
    let mut marks = BTreeSet::from_iter(cells.concat());
    if logic {
        // One digit that the grid lacks stands for all such digits.
        marks.insert(-1);
        return solve_sets(&cells, hidden, &Vec::from_iter(marks));
    }
    marks.extend(0..10);
    let layer = |place: usize| {
        let fits = |&&mark: &&i32| {
            follows_a_rule(std::array::from_fn(|cell| {
                if cell == hidden { mark } else { cells[cell][place] }
            }))
        };
        let fitting = Vec::from_iter(marks.iter().filter(fits));
        (fitting.len() == 1).then(|| *fitting[0])
    };
    let answer = (0..cells[(hidden + 1) % 9].len()).map(layer).collect::<Option<Cell>>();
    answer.into_iter().collect()
}

fn follows_a_rule([a, b, c, d, e, f, g, h, i]: [i32; 9]) -> bool {
    let lines = [[d, e, f], [g, h, i], [a, d, g], [b, e, h], [c, f, i]];
    [a, a, d, d, g, g] == [b, c, e, f, h, i]
        || [a, b, c, a, b, c] == [d, e, f, g, h, i]
        || [c - b, d - a, e - d, f - e, g - d, h - g, i - h] == [b - a; 7]
        || lines.iter().all(|&line| BTreeSet::from(line) == BTreeSet::from([a, b, c]))
}

fn solve_sets(cells: &[Cell], hidden: usize, marks: &[i32]) -> BTreeSet<Cell> {
    let laws: [fn([u32; 3]) -> bool; 5] = [
        |[a, b, c]| a | b == c,
        |[a, b, c]| b | c == a,
        |[a, b, c]| a | c == b,
        |[a, b, c]| a & b == c,
        |[a, b, c]| a ^ b == c,
    ];
    let bit = |mark: &i32| 1 << marks.iter().position(|own| own == mark).unwrap();
    let sets = Vec::from_iter(cells.iter().map(|cell| cell.iter().map(bit).sum::<u32>()));
    let fits = |&guess: &u32| {
        let at = |index: usize| if index == hidden { guess } else { sets[index] };
        let lines = |i: usize| [[3 * i, 3 * i + 1, 3 * i + 2], [i, i + 3, i + 6]];
        laws.iter().any(|law| (0..3).flat_map(lines).all(|line| law(line.map(at))))
    };
    let members = |set: u32| marks.iter().filter(|mark| set & bit(mark) != 0).copied().collect();
    (0..1 << marks.len()).filter(fits).map(members).collect()
}

#[test]
fn it_finds_the_key_and_no_other_answer_in_every_variant() {
    for (variant, episodes) in [
        ("", 10_000),
        ("/balanced", 10_000),
        ("/symbols", 10_000),
        ("/moved-blank", 10_000),
        ("/easy-to-hard", 239),
    ] {
        let items = items(&format!("digit-matrices{variant}"), 3, episodes);
        assert!(items.len() >= 10_000);
        for item in items {
            let grid = prompt(&item.context).rsplit("\n\n").next().unwrap();
            let (logic, read) = (item.condition["problem_type"] == "logic", reader(grid));
            let canonical = |text: &String| {
                let mut cell = read(text);
                if logic {
                    cell.sort_unstable();
                }
                cell
            };
            assert_eq!(solve(grid, logic), BTreeSet::from([canonical(&item.answer)]), "{item:?}");
            assert_eq!(
                BTreeSet::from_iter(item.choices.iter().map(canonical)).len(),
                8,
                "{item:?}"
            );
            assert!(item.choices.contains(&item.answer), "{item:?}");
        }
    }
}

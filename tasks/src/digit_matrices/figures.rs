//! Summary figures computed from the data of Webb, Holyoak and Lu (2023), Nature Human Behaviour,
//! doi:10.1038/s41562-023-01659-w: the 40 participants that the paper keeps, and GPT-3
//! (`text-davinci-003`).

use crate::Reference;

/// A level; people's trials, right answers and standard errors; GPT-3's trials and right answers.
/// Each pair is the free answer, then the choice.
struct Row(&'static str, usize, [usize; 2], [f64; 2], usize, [usize; 2]);

#[rustfmt::skip]
const ROWS: [Row; 37] = [
    Row("overall", 1280, [757, 868], [0.0342, 0.0349], 1216, [978, 1108]),
    Row("one_rule", 240, [218, 216], [0.0197, 0.0222], 176, [176, 176]),
    Row("two_rule", 240, [149, 174], [0.0520, 0.0461], 240, [205, 219]),
    Row("three_rule", 400, [225, 262], [0.0517, 0.0513], 400, [277, 373]),
    Row("logic", 400, [165, 216], [0.0393, 0.0423], 400, [320, 340]),
    Row("row_constant", 40, [40, 40], [0.0000, 0.0000], 40, [40, 40]),
    Row("col_constant", 40, [40, 39], [0.0000, 0.0250], 40, [40, 40]),
    Row("dist3_diag1", 40, [40, 39], [0.0000, 0.0250], 40, [40, 40]),
    Row("dist3_diag2", 40, [40, 40], [0.0000, 0.0000], 40, [40, 40]),
    Row("prog_size1", 40, [32, 32], [0.0641, 0.0641], 12, [12, 12]),
    Row("prog_size2", 40, [26, 26], [0.0764, 0.0764], 4, [4, 4]),
    Row("two_rule_comb0", 40, [32, 35], [0.0641, 0.0530], 40, [40, 40]),
    Row("two_rule_comb1", 40, [25, 28], [0.0775, 0.0734], 40, [39, 40]),
    Row("two_rule_comb2", 40, [24, 30], [0.0784, 0.0693], 40, [40, 40]),
    Row("two_rule_comb3", 40, [30, 32], [0.0693, 0.0641], 40, [38, 39]),
    Row("two_rule_comb4", 40, [17, 21], [0.0792, 0.0800], 40, [13, 21]),
    Row("two_rule_comb5", 40, [21, 28], [0.0800, 0.0734], 40, [35, 39]),
    Row("three_rule_comb0", 40, [35, 35], [0.0530, 0.0530], 40, [40, 40]),
    Row("three_rule_comb1", 40, [25, 26], [0.0775, 0.0764], 40, [35, 39]),
    Row("three_rule_comb2", 40, [24, 28], [0.0784, 0.0734], 40, [40, 40]),
    Row("three_rule_comb3", 40, [20, 25], [0.0801, 0.0775], 40, [29, 39]),
    Row("three_rule_comb4", 40, [19, 26], [0.0800, 0.0764], 40, [15, 37]),
    Row("three_rule_comb5", 40, [24, 26], [0.0784, 0.0764], 40, [36, 40]),
    Row("three_rule_comb6", 40, [27, 28], [0.0750, 0.0734], 40, [35, 38]),
    Row("three_rule_comb7", 40, [16, 23], [0.0784, 0.0792], 40, [6, 35]),
    Row("three_rule_comb8", 40, [16, 20], [0.0784, 0.0801], 40, [8, 25]),
    Row("three_rule_comb9", 40, [19, 25], [0.0800, 0.0775], 40, [33, 40]),
    Row("c3_set_union", 40, [12, 22], [0.0734, 0.0797], 40, [40, 40]),
    Row("c1_set_union", 40, [29, 31], [0.0715, 0.0669], 40, [40, 40]),
    Row("c2_set_union", 40, [24, 26], [0.0784, 0.0764], 40, [39, 39]),
    Row("AND", 40, [25, 30], [0.0775, 0.0693], 40, [40, 40]),
    Row("XOR", 40, [8, 14], [0.0641, 0.0764], 40, [34, 40]),
    Row("c3_set_union_permuted", 40, [12, 15], [0.0734, 0.0775], 40, [39, 38]),
    Row("c2_set_union_permuted", 40, [19, 19], [0.0800, 0.0800], 40, [16, 25]),
    Row("c1_set_union_permuted", 40, [26, 29], [0.0764, 0.0715], 40, [39, 39]),
    Row("XOR_permuted", 40, [8, 13], [0.0641, 0.0750], 40, [32, 31]),
    Row("AND_permuted", 40, [2, 17], [0.0349, 0.0792], 40, [1, 8]),
];

pub fn references(measure: &str, level: &str) -> Vec<Reference> {
    let column = ["accuracy", "choice_accuracy"].iter().position(|&name| name == measure);
    let Some((row, column)) = ROWS.iter().find(|row| row.0 == level).zip(column) else {
        return Vec::new();
    };
    let Row(_, people_total, people, errors, gpt3_total, gpt3) = *row;
    vec![
        Reference {
            who: "people",
            correct: people[column],
            total: people_total,
            standard_error: Some(errors[column]),
        },
        Reference { who: "GPT-3", correct: gpt3[column], total: gpt3_total, standard_error: None },
    ]
}

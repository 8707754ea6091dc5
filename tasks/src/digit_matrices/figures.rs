//! Summary figures computed from the data of Webb, Holyoak and Lu (2023), Nature Human Behaviour,
//! doi:10.1038/s41562-023-01659-w, for people and GPT-3 (`text-davinci-003`).

use super::subtype::Subtype;
use crate::stats::Proportion;
use crate::{Level, Reference};

pub struct Figures(&'static [Row]);

/// One level's results: its name; people's trials, right answers and standard errors; GPT-3's
/// trials and right answers. Each pair is the free answer, then the choice.
struct Row(&'static str, usize, [usize; 2], [f64; 2], usize, [usize; 2]);

/// The results of the 40 participants that the paper keeps.
#[rustfmt::skip]
pub const ZERO_SHOT: Figures = Figures(&[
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
]);

/// The results of 47 other participants.
#[rustfmt::skip]
pub const EASY_TO_HARD: Figures = Figures(&[
    Row("overall", 1974, [1510, 1689], [0.0397, 0.0299], 840, [629, 800]),
    Row("one_rule", 282, [251, 254], [0.0205, 0.0207], 120, [98, 98]),
    Row("two_rule", 282, [219, 243], [0.0352, 0.0301], 120, [93, 113]),
    Row("three_rule", 470, [355, 402], [0.0460, 0.0334], 200, [169, 195]),
    Row("four_rule", 470, [353, 388], [0.0533, 0.0426], 200, [145, 198]),
    Row("five_rule", 470, [332, 402], [0.0533, 0.0375], 200, [124, 196]),
    Row("row_constant", 47, [47, 47], [0.0000, 0.0000], 20, [20, 20]),
    Row("col_constant", 47, [47, 47], [0.0000, 0.0000], 20, [20, 20]),
    Row("dist3_diag1", 47, [47, 47], [0.0000, 0.0000], 20, [20, 20]),
    Row("dist3_diag2", 47, [46, 46], [0.0213, 0.0213], 20, [20, 20]),
    Row("prog_size1", 47, [33, 34], [0.0674, 0.0660], 20, [9, 9]),
    Row("prog_size2", 47, [31, 33], [0.0699, 0.0674], 20, [9, 9]),
    Row("two_rule_comb0", 47, [46, 47], [0.0213, 0.0000], 20, [20, 20]),
    Row("two_rule_comb1", 47, [41, 45], [0.0492, 0.0298], 20, [19, 20]),
    Row("two_rule_comb2", 47, [35, 40], [0.0643, 0.0525], 20, [16, 19]),
    Row("two_rule_comb3", 47, [41, 42], [0.0492, 0.0455], 20, [20, 20]),
    Row("two_rule_comb4", 47, [24, 32], [0.0737, 0.0687], 20, [6, 14]),
    Row("two_rule_comb5", 47, [32, 37], [0.0687, 0.0603], 20, [12, 20]),
    Row("three_rule_comb0", 47, [43, 46], [0.0411, 0.0213], 20, [20, 20]),
    Row("three_rule_comb1", 47, [38, 43], [0.0580, 0.0411], 20, [15, 20]),
    Row("three_rule_comb2", 47, [37, 42], [0.0603, 0.0455], 20, [20, 20]),
    Row("three_rule_comb3", 47, [37, 41], [0.0603, 0.0492], 20, [18, 18]),
    Row("three_rule_comb4", 47, [34, 41], [0.0660, 0.0492], 20, [15, 20]),
    Row("three_rule_comb5", 47, [36, 40], [0.0624, 0.0525], 20, [19, 20]),
    Row("three_rule_comb6", 47, [37, 41], [0.0603, 0.0492], 20, [19, 20]),
    Row("three_rule_comb7", 47, [29, 37], [0.0717, 0.0603], 20, [10, 19]),
    Row("three_rule_comb8", 47, [34, 37], [0.0660, 0.0603], 20, [13, 18]),
    Row("three_rule_comb9", 47, [30, 34], [0.0708, 0.0660], 20, [20, 20]),
    Row("four_rule_prob0", 47, [36, 38], [0.0624, 0.0580], 20, [14, 18]),
    Row("four_rule_prob1", 47, [38, 38], [0.0580, 0.0580], 20, [15, 20]),
    Row("four_rule_prob2", 47, [34, 38], [0.0660, 0.0580], 20, [15, 20]),
    Row("four_rule_prob3", 47, [35, 39], [0.0643, 0.0554], 20, [11, 20]),
    Row("four_rule_prob4", 47, [35, 40], [0.0643, 0.0525], 20, [14, 20]),
    Row("four_rule_prob5", 47, [35, 39], [0.0643, 0.0554], 20, [11, 20]),
    Row("four_rule_prob6", 47, [37, 40], [0.0603, 0.0525], 20, [17, 20]),
    Row("four_rule_prob7", 47, [33, 35], [0.0674, 0.0643], 20, [16, 20]),
    Row("four_rule_prob8", 47, [37, 40], [0.0603, 0.0525], 20, [17, 20]),
    Row("four_rule_prob9", 47, [33, 41], [0.0674, 0.0492], 20, [15, 20]),
    Row("five_rule_prob0", 47, [30, 38], [0.0708, 0.0580], 20, [14, 20]),
    Row("five_rule_prob1", 47, [32, 39], [0.0687, 0.0554], 20, [12, 20]),
    Row("five_rule_prob2", 47, [34, 40], [0.0660, 0.0525], 20, [10, 19]),
    Row("five_rule_prob3", 47, [37, 40], [0.0603, 0.0525], 20, [12, 19]),
    Row("five_rule_prob4", 47, [31, 40], [0.0699, 0.0525], 20, [16, 20]),
    Row("five_rule_prob5", 47, [35, 39], [0.0643, 0.0554], 20, [14, 19]),
    Row("five_rule_prob6", 47, [33, 40], [0.0674, 0.0525], 20, [9, 20]),
    Row("five_rule_prob7", 47, [34, 42], [0.0660, 0.0455], 20, [12, 19]),
    Row("five_rule_prob8", 47, [32, 42], [0.0687, 0.0455], 20, [13, 20]),
    Row("five_rule_prob9", 47, [34, 42], [0.0660, 0.0455], 20, [12, 20]),
]);

impl Figures {
    pub fn references(&self, measure: &str, level: Option<Level>) -> Vec<Reference> {
        let (level, column) = (level.map_or("overall", |level| level.name), column(measure));
        let rows = self.0.iter().filter(|row| row.0 == level);
        Vec::from_iter(rows.flat_map(|&Row(_, people_total, people, errors, gpt3_total, gpt3)| {
            let people = Proportion::new(people[column], people_total);
            [
                Reference::share("people", people, Some(errors[column])),
                Reference::share("GPT-3", Proportion::new(gpt3[column], gpt3_total), None),
            ]
        }))
    }

    pub fn people(&self, measure: &str) -> Vec<(&'static Subtype, Proportion)> {
        let share = |row: &Row| Proportion::new(row.2[column(measure)], row.1);
        self.0.iter().filter_map(|row| Some((Subtype::named(row.0)?, share(row)))).collect()
    }
}

fn column(measure: &str) -> usize {
    usize::from(measure == "choice_accuracy")
}

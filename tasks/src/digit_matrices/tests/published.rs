//! Our grading and statistics, on the authors' data.

use serde_json::{Value, json};

use crate::files::{Mark, Npz, Table};
use crate::stats::{Proportion, against_people, pearson};
use crate::testing::{assert_statistic, graded, published_path, summary};
use crate::{Source, Trial};

const FOLDER: &str = "emergent_analogies_LLM/digit_mat";

fn gpt3() -> Vec<Trial> {
    let zero_shot = graded("digit-matrices", &format!("{FOLDER}/gpt_matprob_results.npz"));
    let easy_to_hard =
        graded("digit-matrices/easy-to-hard", &format!("{FOLDER}/gpt_matprob_results_1thru5.npz"));
    [zero_shot, easy_to_hard].concat()
}

#[test]
#[ignore = "needs the published data"]
fn gpt3s_answers_give_its_published_score_at_every_level() {
    let trials = gpt3();
    for (task, free, chosen) in
        [("digit-matrices", 978, 1108), ("digit-matrices/easy-to-hard", 629, 800)]
    {
        let summary = summary(task, Source::Published, &trials);
        let metrics = &summary["metrics"];
        assert_eq!(
            [&metrics["accuracy"]["correct"], &metrics["choice_accuracy"]["correct"]],
            [free, chosen]
        );
        let values = |object: &Value| Vec::from_iter(object.as_object().unwrap().values().cloned());
        for metric in
            values(&summary["by"]).iter().flat_map(values).flat_map(|level| values(&level))
        {
            assert_eq!(metric["value"], metric["references"]["GPT-3"]["value"]);
        }
    }
    assert_eq!(summary("digit-matrices", Source::Published, &trials)["flags"]["valid_by_rows"], 19);
}

#[test]
#[ignore = "needs the published data"]
fn a_summary_of_gpt3s_answers_holds_the_papers_statistics() {
    let trials = gpt3();
    let analyses = &summary("digit-matrices", Source::Published, &trials)["analyses"];
    for (theirs, ours) in [("gen", "accuracy"), ("MC", "choice_accuracy")] {
        let [crossed, additive] =
            ["", "_additive"].map(|kind| &analyses[format!("{ours}_against_people{kind}")]);
        assert_statistic(&format!("digit.{theirs}.gpt3_vs_human"), crossed, Some("model"));
        assert_statistic(&format!("digit.{theirs}.problem_type"), crossed, Some("problem_type"));
        assert_statistic(
            &format!("digit.{theirs}.gpt3_vs_human.additive"),
            additive,
            Some("model"),
        );
    }
    assert_statistic("digit.subtype_correlation.corrected", &analyses["subtype_correlation"], None);
    let ordered = &summary("digit-matrices/easy-to-hard", Source::Published, &trials)["analyses"];
    for (group, who) in [("human", "people"), ("gpt3", "model")] {
        for (theirs, ours) in [
            ("progression", "progression"),
            ("unique_rules", "distinct_rules"),
            ("permuted", "permuted"),
        ] {
            assert_statistic(
                &format!("digit.{theirs}.{group}"),
                &analyses[format!("{ours}_{who}")],
                Some(ours),
            );
        }
        let fit = &ordered[format!("order_by_type_{who}")];
        assert_statistic(
            &format!("digit.order_by_type.{group}"),
            fit,
            Some("problem_type:easy_to_hard"),
        );
    }
}

/// Checks two results that no summary holds: the fit with the three people that the paper drops,
/// and its correlation over columns that are not subtypes.
#[test]
#[ignore = "needs the published data"]
fn the_authors_scripts_are_reproduced_with_their_flaws() {
    let table =
        Table::open(&published_path(&format!("{FOLDER}/exp1_all_data.csv")), &["subjID"]).unwrap();
    for measure in ["gen", "MC"] {
        let [people, model] = ["0", "1"].map(|side| {
            let rows = table.rows().filter(|row| row.get("human_vs_gpt").unwrap() == side);
            Vec::from_iter(rows.map(|row| {
                let right = row.get(&format!("{measure}_correct_pred")).unwrap() == "1";
                (row.get("prob_type").unwrap().parse().unwrap(), Proportion::from(right))
            }))
        });
        let [crossed, _] = against_people("type", &people, &model);
        assert_statistic(
            &format!("digit.{measure}.gpt3_vs_human.all43"),
            &json!(crossed.unwrap()),
            Some("model"),
        );
    }

    let path = published_path(&format!("{FOLDER}/exp1_GPT3_data/all_prob.npz"));
    let marks: Vec<Mark> = Npz::open(&path).unwrap().get("all_gen").unwrap();
    let column =
        |first| Proportion::of(marks.iter().skip(first).step_by(32).map(|mark| mark.0)).value();
    let people = super::super::figures::ZERO_SHOT.people("accuracy");
    let folded =
        pearson(people.iter().enumerate().map(|(i, (_, share))| (share.value(), column(i))));
    assert_statistic("digit.subtype_correlation.as_published", &json!(folded.unwrap()), None);
}

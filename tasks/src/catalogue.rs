//! The built-in tasks, and what their names select.

use crate::{
    Task, counterfactual, digit_matrices, letter_strings, n_back, problem_solving, standard,
    story_analogies, thematic, verbal_analogies,
};

/// Returns each study's tasks, in the order that results are shown.
pub fn catalogue() -> Vec<Box<dyn Task>> {
    let studies = [
        digit_matrices::tasks,
        letter_strings::tasks,
        counterfactual::tasks,
        verbal_analogies::tasks,
        story_analogies::tasks,
        problem_solving::tasks,
        n_back::tasks,
        thematic::tasks,
    ];
    studies.into_iter().flat_map(|tasks| tasks()).collect()
}

/// `all` is the main tasks, `NAME/all` a task with its variants, and `all/all` every study's.
pub fn select(pattern: &str) -> Vec<Box<dyn Task>> {
    if pattern == standard::GROUP {
        return standard::all();
    } else if let Some(benchmark) = standard::named(pattern) {
        return vec![benchmark];
    }
    let chosen = |task: &dyn Task| {
        let info = task.info();
        match (pattern, pattern.strip_suffix("/all")) {
            ("all", _) => info.main,
            (_, Some("all")) => true,
            (_, Some(family)) => format!("{}/", info.name).starts_with(&format!("{family}/")),
            (name, None) => info.name == name,
        }
    };
    catalogue().into_iter().filter(|task| chosen(&**task)).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::testing::items;

    /// Checks what the driver, `--limit`, `corvid grade` and the summary take for granted.
    #[test]
    fn every_task_keeps_the_common_rules() {
        for task in catalogue() {
            let info = task.info();
            let count = info.default_size.min(60);
            let some = items(&*task, 1, count);
            assert!(some.len() >= count, "{} is smaller than its default size", info.name);
            assert!(some.starts_with(&items(&*task, 1, 1)), "{} is not repeatable", info.name);
            let ids = HashSet::<&String>::from_iter(some.iter().map(|item| &item.id));
            assert_eq!(ids.len(), some.len(), "{} repeats an id", info.name);
            for item in &some {
                assert_eq!(item.task, info.name);
                assert!(item.choices.is_empty() || item.choices.contains(&item.answer), "{item:?}");
                assert!(!item.requests().is_empty(), "{item:?}");
            }
        }
    }

    /// A comparison advises a larger limit only where there are that many episodes.
    #[test]
    fn a_task_that_ends_says_where() {
        for task in catalogue() {
            let info = task.info();
            let episodes = task.episodes(&crate::testing::setup(info.sources[0], 0)).unwrap();
            let (_, available) = episodes.all.size_hint();
            let enough = 2 * info.default_size;
            let expected = available.unwrap_or(enough).min(enough);
            assert_eq!(episodes.all.take(enough).count(), expected, "{}", info.name);
        }
    }

    #[test]
    fn the_headline_measures_of_ability_are_judged() {
        use crate::Direction::{HigherIsBetter, LowerIsBetter};

        let judged = |name| {
            let measures = select(name)[0].info().measures.into_iter();
            Vec::from_iter(measures.filter_map(|measure| {
                measure.criterion().map(|own| (measure.name, own.direction, own.point))
            }))
        };
        let [free, choice] = ["accuracy", "choice_accuracy"].map(|own| (own, HigherIsBetter, 0.01));
        assert_eq!(judged("digit-matrices"), [free, choice]);
        assert_eq!(judged("verbal-analogies"), [choice]);
        assert_eq!(
            judged("n-back/lures"),
            [("d_prime", HigherIsBetter, 0.05), ("auc", HigherIsBetter, 0.01)]
        );
        assert_eq!(judged("thematic/likelihood"), [("mean_rank", LowerIsBetter, 0.05)]);
        assert_eq!(judged("problem-solving"), []);
    }

    #[test]
    fn patterns_select_main_tasks_families_or_everything() {
        let names = |pattern| Vec::from_iter(select(pattern).iter().map(|task| task.info().name));
        assert_eq!(names("digit-matrices"), ["digit-matrices"]);
        assert_eq!(names("digit-matrices/all").len(), 5);
        assert!(names("digit/all").is_empty());
        assert!(!names("all").contains(&"digit-matrices/balanced".into()));
        assert_eq!(names("all/all").len(), catalogue().len());
    }
}

//! The options of all the built-in tasks together, for a front that takes them before it knows the
//! tasks.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};

use crate::options::check_conflicts;
use crate::sampling::TEMPERATURE;
use crate::{GivenOptions, Info, OptionKind, TaskOption, catalogue};

/// An option, with the families of tasks that declare it. One that every task takes has none.
pub struct DeclaredOption {
    pub option: TaskOption,
    pub families: Vec<String>,
}

/// Lists each built-in task's options once, in the catalogue's order.
pub fn declared_options() -> &'static [DeclaredOption] {
    static DECLARED: LazyLock<Vec<DeclaredOption>> = LazyLock::new(|| {
        let mut declared = Vec::<DeclaredOption>::new();
        for info in catalogue().iter().map(|task| task.info()) {
            for &option in info.options {
                let family = info.family().to_owned();
                match declared.iter_mut().find(|known| known.option.name == option.name) {
                    Some(known) if known.families.contains(&family) => {}
                    Some(known) => known.families.push(family),
                    None => declared.push(DeclaredOption { option, families: vec![family] }),
                }
            }
        }
        declared.push(DeclaredOption { option: TEMPERATURE, families: Vec::new() });
        declared
    });
    &DECLARED
}

/// Refuses an unknown option, a bad value, and an option that none of `tasks` would act on.
pub fn check_options_are_used(given: &GivenOptions, tasks: &[Info]) -> Result<()> {
    let all = Vec::from_iter(declared_options().iter().map(|declared| declared.option));
    check_conflicts(&all, given)?;
    for (name, text) in given {
        let Some(DeclaredOption { option, families }) =
            declared_options().iter().find(|declared| declared.option.name == name)
        else {
            let known = Vec::from_iter(all.iter().map(|option| option.name)).join(", ");
            bail!("no task has the option '{name:.80}'; choose from {known}");
        };
        let is_taken = tasks.iter().flat_map(Info::all_options).any(|own| own.name == name);
        ensure!(
            is_taken || labels(option, text).is_empty(),
            "--{name} is only for {}; leave it out, or choose such a task",
            families.join(" and ")
        );
    }
    Ok(())
}

/// Returns the words that set a run with these options apart, for the name of its folder.
pub fn option_labels(given: &GivenOptions) -> Vec<String> {
    in_declared_order(given).flat_map(|(option, text)| labels(option, text)).collect()
}

/// Writes the options as flags again, with one word for each.
pub fn option_arguments(given: &GivenOptions) -> Vec<String> {
    Vec::from_iter(in_declared_order(given).filter_map(|(option, text)| match option.kind {
        OptionKind::Switch => (text == "true").then(|| format!("--{}", option.name)),
        _ => Some(format!("--{}={text}", option.name)),
    }))
}

fn in_declared_order(given: &GivenOptions) -> impl Iterator<Item = (&'static TaskOption, &str)> {
    let options = declared_options().iter().map(|declared| &declared.option);
    options.filter_map(|option| Some((option, given.get(option.name)?.as_str())))
}

fn labels(option: &TaskOption, text: &str) -> Vec<String> {
    option.values(text).unwrap_or_default().iter().filter_map(option.label).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;
    use crate::testing::{given, task};

    #[test]
    fn a_task_stores_its_own_options_in_the_manifests_order() {
        let stored = |name, chat, options: &[_]| {
            let options = Options::resolve(&task(name).info(), chat, &given(options)).unwrap();
            let text = serde_json::to_string(&options).unwrap();
            assert_eq!(serde_json::from_str::<Options>(&text).unwrap(), options);
            text
        };
        let forced = [("n", "10,4,10"), ("forced-choice", "true")];
        assert_eq!(
            stored("n-back/verbal", true, &forced),
            r#"{"chat":false,"n":[4,10],"forced_choice":true,"temperature":0.0}"#
        );
        assert_eq!(
            stored("n-back/lures", false, &[("temperature", "0.7"), ("forced-choice", "false")]),
            r#"{"chat":false,"n":[1,2,3],"temperature":0.7}"#
        );
        assert_eq!(stored("digit-matrices", true, &forced), r#"{"chat":true,"temperature":0.0}"#);
    }

    #[test]
    fn options_become_labels_flags_and_words() {
        let options = given(&[("temperature", "0.70"), ("n", "3,1")]);
        assert_eq!(option_labels(&options), ["n3", "n1", "t0.7"]);
        assert_eq!(option_arguments(&options), ["--n=3,1", "--temperature=0.70"]);
        let info = task("n-back/verbal").info();
        let resolved = Options::resolve(&info, false, &options).unwrap();
        assert_eq!(resolved.describe(&info), ["n = 1, 3", "temperature 0.7"]);
        let forced = given(&[("forced-choice", "true")]);
        assert_eq!(option_labels(&forced), ["forced"]);
        assert_eq!(option_arguments(&forced), ["--forced-choice"]);
    }

    #[test]
    fn an_option_that_would_be_ignored_or_misread_is_refused() {
        let check = |name, options: &[_]| {
            check_options_are_used(&given(options), &[task(name).info()]).map_err(|e| e.to_string())
        };
        assert_eq!(check("digit-matrices", &[("temperature", "1")]), Ok(()));
        assert_eq!(check("n-back/spatial", &[("n", "2"), ("temperature", "1")]), Ok(()));
        for (name, options, cause) in [
            ("digit-matrices", &[("n", "1,2,3")][..], "--n is only for n-back"),
            ("n-back/verbal", &[("m", "1")], "no task has the option 'm'"),
            ("n-back/verbal", &[("n", "")], "from 1 to 10"),
            ("n-back/verbal", &[("forced-choice", "yes")], "true or false"),
            ("n-back/verbal", &[("forced-choice", "true"), ("temperature", "1")], "be used with"),
        ] {
            let message = check(name, options).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}

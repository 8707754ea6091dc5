//! The flags that tasks declare for themselves.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches};
use corvid_tasks::{DeclaredOption, GivenOptions, OptionKind, ParseValue, declared_options};
use itertools::Itertools;

/// The tasks' own options that were typed. Each task fills in its defaults later.
#[derive(Debug, Clone, Default)]
pub struct TaskOptions(pub GivenOptions);

impl Args for TaskOptions {
    fn augment_args(command: Command) -> Command {
        command.args(declared_options().iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for TaskOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut options = Self::default();
        options.update_from_arg_matches(matches).map(|()| options)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        for DeclaredOption { option, .. } in declared_options() {
            let text = match option.kind {
                OptionKind::Switch => matches.get_flag(option.name).then(|| "true".into()),
                _ => matches.get_many::<String>(option.name).map(|mut values| values.join(",")),
            };
            self.0.extend(text.map(|text| (option.name.into(), text)));
        }
        Ok(())
    }
}

fn flag(DeclaredOption { option, families }: &DeclaredOption) -> Arg {
    let default = option.default.map(|text| format!(" [default: {text}]")).unwrap_or_default();
    // A heading that is set on the flag itself does not carry over to the flags after it.
    let flag = Arg::new(option.name)
        .long(option.name)
        .help(format!("{}{default}", option.help))
        .conflicts_with_all(option.conflicts_with);
    let flag = match &families[..] {
        [] => flag,
        _ => flag.help_heading(format!("Options of {}", families.join(", "))),
    };
    let checked = |parse: ParseValue| move |text: &str| parse(text).map(|_| text.to_owned());
    match option.kind {
        OptionKind::Switch => flag.action(ArgAction::SetTrue),
        OptionKind::Single { value_name, parse } => {
            flag.value_name(value_name).value_parser(checked(parse))
        }
        OptionKind::Set { value_name, parse } => flag
            .value_name(value_name)
            .value_parser(checked(parse))
            .value_delimiter(',')
            .action(ArgAction::Append),
    }
}

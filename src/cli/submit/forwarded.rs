//! Options that are checked here, and passed on to another command as they were typed.

use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, Error, FromArgMatches};

pub struct Forwarded<T> {
    pub parsed: T,
    pub words: Vec<OsString>,
}

impl<T: Args> FromArgMatches for Forwarded<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut words = Vec::new();
        for option in T::augment_args(Command::new("forwarded")).get_arguments() {
            let id = option.get_id().as_str();
            let is_typed = matches.value_source(id) == Some(ValueSource::CommandLine);
            let Some(long) = option.get_long().filter(|_| is_typed) else { continue };
            if !option.get_action().takes_values() {
                words.push(format!("--{long}").into());
                continue;
            }
            for value in matches.get_raw(id).into_iter().flatten() {
                // In one word, a value that starts with a dash is still a value.
                words.push(OsString::from_iter([format!("--{long}=").as_ref(), value]));
            }
        }
        Ok(Self { parsed: T::from_arg_matches(matches)?, words })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

impl<T: Args> Args for Forwarded<T> {
    fn augment_args(command: Command) -> Command {
        T::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        T::augment_args_for_update(command)
    }
}

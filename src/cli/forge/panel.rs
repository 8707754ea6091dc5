//! The forge's writers and judges: any mix of local and served models.

use std::env;
use std::io::Write;

use anyhow::Result;
use clap::Args;
use corvid_diagnostics::{OrRefuse, refuse};
use corvid_tasks::forge::{Plan, Replies, Stage};

use crate::cli::dry_run::dry_run;
use crate::cli::likeness::Likeness;
use crate::cli::model::ModelOptions;
use crate::cli::respondent::{Respondent, ServerOptions};
use crate::forge::Member;
use crate::remote::Endpoint;
use crate::run::Subject;
use crate::text::notice;

const WRITERS_HELP: &str =
    "The writers: each a hub id, a folder, a .gguf file, or NAME@URL for a served model";

#[derive(Args)]
#[command(mut_arg("model", |model| model.value_name("MODEL,..").help(WRITERS_HELP)))]
pub struct PanelOptions {
    #[command(flatten)]
    local: ModelOptions,
    /// The judges, named like the writers [default: the writers]
    #[arg(long = "judge", value_name = "MODEL,..", value_delimiter = ',', help_heading = "Model")]
    judges: Vec<String>,
    /// Ask this server, with OPENAI_API_KEY, for every model that has no URL of its own
    #[arg(long, value_name = "URL", help_heading = "Served model")]
    endpoint: Option<String>,
    /// Send the key in that environment variable to that server, and to no other
    #[arg(long = "key", value_name = "VARIABLE@URL", help_heading = "Served model")]
    keys: Vec<String>,
    #[command(flatten)]
    server: ServerOptions,
}

#[derive(PartialEq)]
struct Seat<'a> {
    name: &'a str,
    /// Of its server. It may hold a secret, so it is never shown.
    url: Option<&'a str>,
}

/// Models are known by their place among the seats.
pub struct Panel<'a> {
    options: &'a PanelOptions,
    seats: Vec<Seat<'a>>,
    pub writers: Vec<usize>,
    pub judges: Vec<usize>,
    /// Each with the one address that it is for.
    keys: Vec<(String, String)>,
    /// At most one of them is local.
    present: Vec<Option<Respondent>>,
}

impl PanelOptions {
    /// Loads nothing, and calls nobody.
    pub fn gather(&self) -> Result<Panel<'_>> {
        let mut seats = Vec::new();
        let writers = self.seat(self.local.model.split(','), &mut seats)?;
        let judges = match &self.judges[..] {
            [] => writers.clone(),
            names => self.seat(names.iter().map(String::as_str), &mut seats)?,
        };
        let (keys, present) = (self.keys(&seats)?, seats.iter().map(|_| None).collect());
        Ok(Panel { options: self, seats, writers, judges, keys, present })
    }

    pub fn is_dry_run(&self) -> bool {
        self.local.dry_run
    }

    fn seat<'a>(
        &'a self,
        names: impl Iterator<Item = &'a str>,
        seats: &mut Vec<Seat<'a>>,
    ) -> Result<Vec<usize>> {
        let mut places = Vec::new();
        for (name, url) in names.map(|name| split_url(name.trim())) {
            if name.is_empty() || name.contains("://") {
                refuse!("a model has no name; write the list like org/name,NAME@URL");
            }
            let seat = Seat { name, url: url.or(self.endpoint.as_deref()) };
            let place = seats.iter().position(|own| *own == seat).unwrap_or(seats.len());
            if places.contains(&place) {
                refuse!("{name} is listed twice; name it once");
            }
            seats.extend((place == seats.len()).then_some(seat));
            places.push(place);
        }
        Ok(places)
    }

    fn keys(&self, seats: &[Seat]) -> Result<Vec<(String, String)>> {
        let served = seats.iter().filter_map(|seat| seat.url).map(address);
        let served = served.collect::<Result<Vec<_>>>()?;
        let mut keys = Vec::new();
        // No message repeats the variable's name, in case it is the key itself.
        for (variable, url) in self.keys.iter().map(|key| split_url(key)) {
            let Some(url) = url else {
                refuse!("--key names no server; write it like MY_KEY@https://host/v1");
            };
            let address = address(url)?;
            if !served.contains(&address) {
                refuse!("no model is served at {address}; give --key the URL of one");
            }
            let Ok(key) = env::var(variable) else {
                refuse!(
                    "the variable for {address} is not set; export it, and give --key its name"
                );
            };
            keys.push((address, key));
        }
        if let (Some(url), Ok(key)) = (&self.endpoint, env::var("OPENAI_API_KEY")) {
            keys.push((address(url)?, key));
        }
        Ok(keys)
    }

    fn local(&self, name: &str) -> ModelOptions {
        let mut options = self.local.clone();
        options.model = name.into();
        options
    }
}

/// Tells `NAME@URL` from a hub id with a revision.
fn split_url(text: &str) -> (&str, Option<&str>) {
    let at = text.split_once("://").and_then(|(before, _)| before.rfind('@'));
    at.map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
}

/// The same for every way of writing it, and without its query.
fn address(url: &str) -> Result<String> {
    let endpoint = url.parse::<Endpoint>().or_refuse(|_| {
        "a server's URL is malformed, or holds a password; write it like http://localhost:8000/v1".into()
    });
    Ok(endpoint?.to_string())
}

impl Panel<'_> {
    pub fn name(&self, model: usize) -> &str {
        self.seats[model].name
    }

    /// This finds a mistaken local model before any work is done.
    pub fn members(&self) -> Result<Vec<Member>> {
        let members = self.seats.iter().enumerate().map(|(model, Seat { name, url })| {
            let runs = match url {
                Some(_) => "served".into(),
                None => self.options.local(name).open()?.1.precision,
            };
            let [writes, judges] = [&self.writers, &self.judges].map(|role| role.contains(&model));
            Ok(Member { name: (*name).into(), runs, writes, judges })
        });
        members.collect()
    }

    /// Loads nothing, and calls nobody.
    pub fn as_it_is_now(&mut self, model: usize, earlier: &Subject) -> Result<Subject> {
        match self.seats[model] {
            Seat { url: Some(_), .. } => self.call(model)?.subject(),
            Seat { name, .. } => {
                Ok(Likeness::of(&self.options.local(name).open()?.0)?.update(earlier))
            }
        }
    }

    /// Every model, those that need no loading first.
    pub fn in_turn(&self) -> Vec<usize> {
        let mut models = Vec::from_iter(0..self.seats.len());
        models.sort_by_key(|&model| self.present[model].is_none());
        models
    }

    /// A local model is loaded only once the last one has been let go.
    pub fn call(&mut self, model: usize) -> Result<&mut Respondent> {
        let Seat { name, url } = self.seats[model];
        let respondent = match (self.present[model].take(), url) {
            (Some(respondent), _) => respondent,
            (None, Some(url)) => self.connect(name, url)?,
            (None, None) => {
                for slot in &mut self.present {
                    slot.take_if(|respondent| respondent.runner().is_some());
                }
                let runner = Box::new(self.options.local(name).load()?);
                Respondent::Local { name: name.into(), runner }
            }
        };
        Ok(self.present[model].insert(respondent))
    }

    fn connect(&self, name: &str, url: &str) -> Result<Respondent> {
        let address = address(url)?;
        let key = self.keys.iter().find(|(own, _)| *own == address).map(|(_, key)| key.clone());
        if key.is_none() && self.options.endpoint.as_deref() != Some(url) {
            notice(format!(
                "note: {address} gets no key; if it needs one, pass --key VARIABLE@URL"
            ));
        }
        Ok(Respondent::Served(self.options.server.connect(url, name, key)?))
    }

    /// Only the first stage's prompts can be known without replies.
    pub fn dry_run(&self, plan: &Plan, out: &mut impl Write) -> Result<()> {
        let jobs = plan.calls(Stage::Themes, &Replies::new());
        for seat in self.seats.iter().filter(|seat| seat.url.is_none()) {
            let requests = jobs
                .iter()
                .map(|(job, request)| Ok((format!("theme {}", job.set), Ok(request.clone()))));
            dry_run(&self.options.local(seat.name), requests, out)?;
        }
        let most = plan.themes * (2 + plan.judges.len());
        Ok(writeln!(out, "The forge would make at most {most} requests.")?)
    }
}

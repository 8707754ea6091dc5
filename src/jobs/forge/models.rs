//! The forge's writers and judges: any mix of local and served models.

use std::env;

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, refuse};

use super::spec::{ForgeSpec, NameAtUrl};
use crate::backends::served::{Endpoint, KEY_VARIABLE, RawUrl, ServedSpec};
use crate::backends::{LocalSpec, ModelHandle, ModelOptions, ModelSpec, kv_remark};
use crate::context::JobContext;
use crate::jobs::model_record::{self, Fingerprint};
use crate::records::forge::ModelRole;
use crate::records::run::ModelRecord;

/// A model is known by its index among the `specs`.
pub struct Models<'a> {
    pub specs: Vec<ModelSpec>,
    pub writers: Vec<usize>,
    pub judges: Vec<usize>,
    /// At most one of the open models is local.
    open: Vec<Option<ModelHandle>>,
    context: &'a JobContext,
}

impl<'a> Models<'a> {
    /// This loads no model, and calls no server.
    pub fn new(spec: &ForgeSpec, context: &'a JobContext) -> Result<Self> {
        let mut distinct = Vec::new();
        let writers = indices(&spec.writers, spec, &mut distinct)?;
        let judges = match &spec.judges[..] {
            [] => writers.clone(),
            judges => indices(judges, spec, &mut distinct)?,
        };
        let variables = key_variables(spec, &distinct)?;
        let mut specs = Vec::new();
        for NameAtUrl { name, url } in distinct {
            specs.push(match url {
                None => ModelSpec::Local(LocalSpec::new(
                    &name,
                    spec.precision,
                    &spec.load,
                    spec.runtime,
                )),
                Some(endpoint) => {
                    let address = address(&endpoint)?;
                    let own = variables.iter().find(|(own, _)| *own == address);
                    let key_variable = own.map(|(_, variable)| variable.clone());
                    ModelSpec::Served(ServedSpec {
                        name,
                        endpoint,
                        key_variable,
                        options: spec.server,
                        thinking: None,
                    })
                }
            });
        }
        let ForgeSpec { precision, ref load, runtime, server, .. } = *spec;
        ModelOptions { precision, load, runtime, server }
            .check_used_by(&specs, &context.monitor)?;
        let open = specs.iter().map(|_| None).collect();
        Ok(Self { specs, writers, judges, open, context })
    }

    pub fn name(&self, model: usize) -> &str {
        let (ModelSpec::Local(LocalSpec { name, .. }) | ModelSpec::Served(ServedSpec { name, .. })) =
            &self.specs[model];
        name
    }

    /// This finds a mistaken local model before any work is done.
    pub fn roles(&self) -> Result<Vec<ModelRole>> {
        let roles = self.specs.iter().enumerate().map(|(model, spec)| {
            let runs = match spec {
                ModelSpec::Served(_) => "served".into(),
                ModelSpec::Local(local) => {
                    let footprint = local.open(self.context)?.footprint(local.precision)?;
                    footprint.precision.clone() + &kv_remark(footprint.unusual_kv())
                }
            };
            let [writes, judges] = [&self.writers, &self.judges].map(|role| role.contains(&model));
            Ok(ModelRole { name: self.name(model).into(), runs, writes, judges })
        });
        roles.collect()
    }

    /// Tells what has become of a model that a folder knows, without loading or calling it.
    pub fn current_record(&mut self, model: usize, earlier: &ModelRecord) -> Result<ModelRecord> {
        match &self.specs[model] {
            ModelSpec::Served(_) => model_record::of(self.open(model)?),
            ModelSpec::Local(local) => {
                Ok(Fingerprint::of(&local.open(self.context)?, local.threads())?
                    .applied_to(earlier))
            }
        }
    }

    /// Lists every model, with those that need no loading first.
    pub fn in_turn(&self) -> Vec<usize> {
        let mut models = Vec::from_iter(0..self.specs.len());
        models.sort_by_key(|&model| self.open[model].is_none());
        models
    }

    /// A local model is loaded only once the last one has been dropped.
    pub fn open(&mut self, model: usize) -> Result<&mut ModelHandle> {
        if let Some(handle) = self.open[model].take() {
            return Ok(self.open[model].insert(handle));
        }
        match &self.specs[model] {
            ModelSpec::Local(_) => self.open.iter_mut().for_each(|slot| {
                slot.take_if(|handle| handle.local().is_some());
            }),
            ModelSpec::Served(ServedSpec { key_variable: None, endpoint, .. }) => {
                let address = address(endpoint)?;
                let fix = "if it needs one, pass --key VARIABLE@URL";
                self.context.monitor.note(format!("{address} gets no key; {fix}"));
            }
            ModelSpec::Served(_) => {}
        }
        Ok(self.open[model].insert(self.specs[model].open(self.context)?))
    }
}

/// Returns the index of each of the `models` among the `distinct` ones, to which it adds the new.
fn indices(
    models: &[NameAtUrl],
    spec: &ForgeSpec,
    distinct: &mut Vec<NameAtUrl>,
) -> Result<Vec<usize>> {
    let mut indices = Vec::new();
    for NameAtUrl { name, url } in models {
        if name.is_empty() || name.contains("://") {
            refuse!("a model has no name; write the list like org/name,NAME@URL");
        }
        let model = NameAtUrl { name: name.clone(), url: url.clone().or(spec.endpoint.clone()) };
        let index = distinct.iter().position(|own| *own == model).unwrap_or(distinct.len());
        if indices.contains(&index) {
            refuse!("{name} is listed twice; name it once");
        }
        distinct.extend((index == distinct.len()).then_some(model));
        indices.push(index);
    }
    Ok(indices)
}

/// Pairs each address that gets a key with the variable that holds it.
fn key_variables(spec: &ForgeSpec, models: &[NameAtUrl]) -> Result<Vec<(String, String)>> {
    let served = models.iter().flat_map(|model| &model.url).map(address);
    let served = served.collect::<Result<Vec<_>>>()?;
    let mut variables = Vec::new();
    // No message repeats the variable's name, in case it is the key itself.
    for NameAtUrl { name: variable, url } in &spec.keys {
        let Some(url) = url else {
            refuse!("--key names no server; write it like MY_KEY@https://host/v1");
        };
        let address = address(url)?;
        if !served.contains(&address) {
            refuse!("no model is served at {address}; give --key the URL of one");
        } else if env::var(variable).is_err() {
            refuse!("the variable for {address} is not set; export it, and give --key its name");
        }
        variables.push((address, variable.clone()));
    }
    if let Some(url) = &spec.endpoint {
        variables.push((address(url)?, KEY_VARIABLE.into()));
    }
    Ok(variables)
}

/// Returns the URL without its query, the same for every way of writing it.
fn address(url: &RawUrl) -> Result<String> {
    let endpoint = url.0.parse::<Endpoint>().or_refuse(|_| {
        "a server's URL is malformed, or holds a password; write it like http://localhost:8000/v1".into()
    });
    Ok(endpoint?.to_string())
}

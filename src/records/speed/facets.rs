//! All that can set one speed apart from another, in words. Comparisons and charts group by these.

use std::fmt;

use itertools::Itertools;

use super::{Details, Setup, Speed, SpeedRecord, Test};
use crate::backends::LaunchSettings;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Facet {
    Model,
    Weights,
    Precision,
    Cache,
    Threads,
    Batch,
    Device,
    Kernels,
    Server,
    Machine,
    Version,
    Depth,
    Streams,
    Date,
}

/// Lists the facets that do not have one level throughout.
pub fn varying(all: impl Iterator<Item = Vec<(Facet, String)>>) -> Vec<Facet> {
    all.flatten().unique().map(|(facet, _)| facet).duplicates().collect()
}

impl Setup {
    /// Lists what one benchmark can sweep.
    pub fn facets(&self) -> Vec<(Facet, String)> {
        let mut facets = vec![(Facet::Precision, self.precision.clone())];
        if let LaunchSettings::Local(own) = &self.settings {
            let cache = if self.has_unusual_kv { self.kv_precision.as_str() } else { "usual" };
            facets.push((Facet::Cache, format!("{cache} cache")));
            let plural = if own.threads == 1 { "" } else { "s" };
            facets.push((Facet::Threads, format!("{} thread{plural}", own.threads)));
            facets.push((Facet::Batch, format!("batches of {}", own.batch_tokens)));
        }
        facets
    }
}

impl SpeedRecord {
    pub fn speeds(&self) -> impl Iterator<Item = (&Setup, &Speed)> {
        self.sweep.iter().flat_map(|setup| setup.tests.iter().map(move |speed| (setup, speed)))
    }

    /// Lists all that a setup's speeds depend on.
    pub fn circumstances(&self, setup: &Setup) -> Vec<(Facet, String)> {
        let (machine, random) =
            (&self.machine, if self.random_weights { " with random weights" } else { "" });
        let mut facets = vec![(Facet::Model, format!("{}{random}", self.model))];
        facets.extend(self.sha256.iter().map(|hash| (Facet::Weights, format!("hash {hash:.16}"))));
        facets.extend(setup.facets());
        match &setup.settings {
            LaunchSettings::Local(own) => facets.extend([
                (Facet::Device, own.device.clone()),
                (Facet::Kernels, format!("{} kernels", own.kernels)),
            ]),
            LaunchSettings::Served(own) => facets.push((Facet::Server, own.endpoint.clone())),
        }
        let computer = format!("{} with {} cores under {}", machine.cpu, machine.cores, machine.os);
        facets.push((Facet::Machine, computer));
        facets.extend(
            self.corvid_version.iter().map(|own| (Facet::Version, format!("Corvid {own}"))),
        );
        facets
    }

    /// Names a test by its work, after the levels that its setup has of the `swept` facets.
    pub fn test_name(&self, setup: &Setup, speed: &Speed, swept: &[Facet]) -> String {
        let facets = setup.facets().into_iter().filter(|(facet, _)| swept.contains(facet));
        facets.map(|(_, level)| level).chain([self.work(speed)]).join(", ")
    }

    /// Names a test so that two speeds have the same name only for the same work.
    pub fn work(&self, speed: &Speed) -> String {
        let test = &speed.test;
        match (test, &speed.details) {
            (Test::Scoring { task: None }, Details::Scoring { items, .. }) => {
                format!("{test} {} ({items} items)", self.tasks.join("+"))
            }
            (_, Details::Scoring { items, .. }) => format!("{test} ({items} items)"),
            _ => test.to_string(),
        }
    }
}

impl fmt::Display for Test {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let at = |depth| if depth == 0 { String::new() } else { format!(" at depth {depth}") };
        formatter.write_str(&match *self {
            Self::Prefill { tokens, depth } => format!("prefill {tokens}{}", at(depth)),
            Self::Decode { tokens, depth, streams: 1 } => format!("decode {tokens}{}", at(depth)),
            Self::Decode { tokens, depth, streams } => {
                format!("decode {streams} x {tokens}{}", at(depth))
            }
            Self::Scoring { task: None } => "scoring".into(),
            Self::Scoring { task: Some(ref task) } => format!("scoring {task}"),
        })
    }
}

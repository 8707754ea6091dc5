//! A model that is ready to answer, whether it is local or served.

use std::sync::Arc;

use anyhow::Result;
use corvid_diagnostics::Monitor;
use serde::{Deserialize, Serialize};

use super::answerer::Usage;
use super::driver::{Workload, drive};
use super::local::{LoadedModel, LocalSpec};
use super::served::{Queue, ServedSpec, Server};
use super::settings::LaunchSettings;
use super::thinking::{ThinkFirst, Thinking};
use crate::context::JobContext;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModelSpec {
    Local(LocalSpec),
    Served(ServedSpec),
}

impl ModelSpec {
    pub fn open(&self, context: &JobContext) -> Result<ModelHandle> {
        Ok(match self {
            Self::Local(spec) => ModelHandle::Local(Box::new(spec.load(context)?)),
            Self::Served(spec) => ModelHandle::Served(spec.connect(&context.monitor)?),
        })
    }

    pub fn thinking(&self) -> Option<Thinking> {
        match self {
            Self::Local(spec) => spec.thinking,
            Self::Served(spec) => spec.thinking,
        }
    }
}

pub enum ModelHandle {
    Local(Box<LoadedModel>),
    Served(Arc<Server>),
}

impl ModelHandle {
    /// Answers the whole workload, and returns what that took.
    pub fn answer(&mut self, workload: &mut dyn Workload) -> Result<Usage> {
        match self {
            Self::Local(model) => model.answer(workload),
            Self::Served(server) => {
                let workload = &mut ThinkFirst::new(workload, server.thinking, server.monitor());
                drive(&mut Queue::new(server.clone()), workload, server.monitor())
            }
        }
    }

    pub fn local(&self) -> Option<&LoadedModel> {
        if let Self::Local(model) = self { Some(model) } else { None }
    }

    pub fn thinking(&self) -> Option<Thinking> {
        match self {
            Self::Local(model) => model.thinking,
            Self::Served(server) => server.thinking,
        }
    }

    /// Returns the monitor that it was opened with, which has its notices.
    pub fn monitor(&self) -> &Monitor {
        match self {
            Self::Local(local) => &local.model.monitor,
            Self::Served(server) => server.monitor(),
        }
    }

    pub fn label(&self) -> String {
        match self {
            Self::Local(model) => model.label.clone(),
            Self::Served(server) => {
                format!("{}, served{}", server.model, Thinking::remark(server.thinking))
            }
        }
    }

    /// What a server supports is known only once it has been asked, so its settings may change.
    pub fn settings(&self) -> LaunchSettings {
        match self {
            Self::Local(model) => LaunchSettings::Local(model.settings.clone()),
            Self::Served(server) => LaunchSettings::Served(server.settings()),
        }
    }
}

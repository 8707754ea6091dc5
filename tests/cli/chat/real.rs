//! Real templates and a real model, held against transformers.

use std::collections::BTreeMap;

use corvid_models::{Model, OpenOptions};
use corvid_tasks::Message;
use serde::Deserialize;

use crate::support::{Sandbox, folder_from, number};

#[derive(Deserialize)]
struct Recorded {
    choice: String,
    templates: BTreeMap<String, Vec<Case>>,
}

#[derive(Deserialize)]
struct Case {
    messages: Vec<Message>,
    /// There is none if transformers raised an exception.
    prompt: Option<String>,
    ids: Option<Vec<u32>>,
    /// The conversation with the choice as its reply, if that begins with the prompt.
    replied_ids: Option<Vec<u32>>,
    #[serde(default)]
    merged: bool,
}

impl Case {
    /// Says in which way Corvid agrees with transformers, or else what it gives.
    fn agreement(&self, model: &Model, choice: &str) -> Result<&'static str, String> {
        let turns = Vec::from_iter(self.messages.iter().map(|turn| (&*turn.role, &*turn.content)));
        let (ours, theirs) = match (model.chat.render(&turns), &self.prompt) {
            (Err(_), None) => return Ok("refused by both"),
            (Ok(ours), Some(theirs)) => (ours, theirs),
            (ours, theirs) => {
                return Err(format!("{:?}, not {theirs:?}", ours.map(|own| own.text)));
            }
        };
        if theirs.trim_end().ends_with("<think>") {
            let added = ours.text.strip_prefix(theirs.trim_end());
            let is_closed = added.is_some_and(|added| added.trim() == "</think>");
            return is_closed.then_some("equal, with the trace closed").ok_or(ours.text);
        }
        if ours.text != *theirs || ours.tokens(&model.tokenizer).ok() != self.ids {
            return Err(format!("{:?}, not {theirs:?}", ours.text));
        }
        let replied = ours
            .continuations(&model.tokenizer, &[choice.into()])
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .tokens;
        match &self.replied_ids {
            Some(ids) if *ids != replied => Err(format!("{:?} before a reply", ours.reply_opening)),
            _ if self.merged => Ok("equal, with the system's text in the user's turn"),
            Some(_) => Ok("equal, and so is a choice after it"),
            None => Ok("equal"),
        }
    }
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn every_template_in_llama_cpp_gives_the_ids_that_transformers_does() {
    let folder = folder_from("CORVID_REFERENCE").join("templates");
    let path = |name: &str| folder.join(name).to_str().unwrap().to_owned();
    let Recorded { choice, templates } =
        serde_json::from_slice(&std::fs::read(path("cases.json")).unwrap()).unwrap();
    let (mut counts, mut differences) = (BTreeMap::<_, usize>::new(), Vec::new());
    for (name, cases) in &templates {
        let chat_template = Some(path(&format!("{name}.jinja")));
        let options = OpenOptions { chat_template, ..OpenOptions::default() };
        let model = Model::open(&path("model"), &options).unwrap();
        for (number, case) in cases.iter().enumerate() {
            match case.agreement(&model, &choice) {
                Ok(how) => *counts.entry(how).or_default() += 1,
                Err(ours) => differences.push(format!("{name}, conversation {number}: {ours}")),
            }
        }
    }
    println!("{} templates: {counts:#?}", templates.len());
    assert!(templates.len() > 100 && differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn the_committed_small_templates_are_as_transformers_renders_them_today() {
    let today = folder_from("CORVID_REFERENCE").join("templates/jinja.json");
    assert!(std::fs::read_to_string(today).unwrap() == include_str!("../../reference/jinja.json"));
}

#[test]
#[ignore = "needs the hub"]
fn smollm2_in_vicunas_format_gets_143_of_the_fresh_analogies() {
    let sandbox = Sandbox::empty();
    let run = "run --model HuggingFaceTB/SmolLM2-135M --chat-template vicuna --chat --task verbal-analogies/fresh";
    let right = |precision| {
        sandbox.corvid(&format!("{run} --precision {precision} --out {precision}")).succeeded();
        let summary = sandbox.json(&format!("{precision}/summary.json"));
        ["choice_accuracy", "choice_accuracy_by_sum"].map(|name| {
            let metric = &summary["tasks"]["verbal-analogies/fresh"]["metrics"][name];
            assert_eq!(metric["n"], 210);
            (number(&metric["value"]) * 210.0).round() as usize
        })
    };
    // These are transformers' counts, by the mean and by the sum.
    assert_eq!(right("f32"), [144, 143]);
    // One item is won by 0.016 nats, so at bf16 it depends on the processor's kernels.
    assert!(right("auto")[0].abs_diff(143) <= 1);
}

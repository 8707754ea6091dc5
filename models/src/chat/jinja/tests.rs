//! Holds the environment against what transformers printed for small templates.

use serde::Deserialize;

use super::{Jinja, Switches};

#[derive(Deserialize)]
struct Recorded {
    messages: Vec<(String, String)>,
    /// Each template has its text, or none if transformers raised an exception.
    cases: Vec<(String, Option<String>)>,
}

#[test]
fn small_templates_render_as_in_transformers() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/reference/jinja.json");
    let Recorded { messages, cases } =
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let messages = Vec::from_iter(messages.iter().map(|(role, content)| (&**role, &**content)));
    let render = |template: &str| {
        let jinja = Jinja::compile_alone(template).map_err(|error| error.to_string())?;
        jinja.render(&messages, Switches::PROMPT).map_err(|error| error.to_string())
    };
    let differences = Vec::from_iter(cases.iter().filter_map(|(template, expected)| {
        let ours = render(template);
        (ours.as_ref().ok() != expected.as_ref())
            .then(|| format!("{template}\n  gives {ours:?}\n  for {expected:?}"))
    }));
    assert!(cases.len() > 100 && differences.is_empty(), "{}", differences.join("\n"));
}

//! Holds today's JSON against a release's. Fields may be added, but none may go.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::from_lines;

/// In nats. The last bits of a log-probability differ between instruction sets.
const TOLERANCE: f64 = 1e-3;

/// Objects whose keys are data: they count only what occurred.
const TALLIES: [&str; 2] = ["outcomes", "flags"];

/// Reads JSON, or JSON Lines as one list.
pub fn parse(name: &str, content: &str) -> Value {
    if name.ends_with(".jsonl") {
        from_lines(content).into()
    } else {
        serde_json::from_str(content).unwrap()
    }
}

/// Checks that each released field is still there, with its type.
#[track_caller]
pub fn assert_fields_kept(name: &str, released: &Value, today: &Value) {
    let lost = lost_fields("", &[released], &[today]);
    assert!(lost.is_empty(), "{name} has lost {lost:#?}");
}

/// The elements of a list are taken together, since not all of them have every field.
fn lost_fields(path: &str, released: &[&Value], today: &[&Value]) -> Vec<String> {
    let types = |values: &[&Value]| BTreeSet::from_iter(values.iter().filter_map(|v| type_of(v)));
    if today.is_empty() || !types(released).is_subset(&types(today)) {
        return vec![format!("{path}: {:?}, now {:?}", types(released), types(today))];
    }
    let mut lost = Vec::new();
    let [old, new] = [released, today]
        .map(|values| Vec::from_iter(values.iter().filter_map(|value| value.as_array()).flatten()));
    // A list of notes or warnings may be empty today.
    if !new.is_empty() || old.iter().any(|element| !element.is_string()) {
        lost.extend(lost_fields(&format!("{path}[]"), &old, &new));
    }
    if TALLIES.iter().any(|name| path.ends_with(&format!(".{name}"))) {
        return lost;
    }
    let objects = released.iter().filter_map(|value| value.as_object());
    for key in BTreeSet::from_iter(objects.flat_map(|object| object.keys())) {
        let [old, new] = [released, today]
            .map(|values| Vec::from_iter(values.iter().filter_map(|value| value.get(key))));
        lost.extend(lost_fields(&format!("{path}.{key}"), &old, &new));
    }
    lost
}

fn type_of(value: &Value) -> Option<&'static str> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "float",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "list",
        Value::Object(_) => "object",
    })
}

/// Checks that each released field still has its value.
#[track_caller]
pub fn assert_values_kept(name: &str, released: &Value, today: &Value) {
    if let Some(change) = first_change(released, today) {
        panic!("{name}{change}");
    }
}

fn first_change(released: &Value, today: &Value) -> Option<String> {
    match (released, today) {
        (Value::Object(old), Value::Object(_)) => (old.iter())
            .find_map(|(key, old)| Some(format!(".{key}{}", first_change(old, &today[key])?))),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => (old.iter().zip(new))
            .enumerate()
            .find_map(|(index, (old, new))| Some(format!("[{index}]{}", first_change(old, new)?))),
        (Value::Number(old), Value::Number(new))
            if old.is_f64() && (old.as_f64()? - new.as_f64()?).abs() < TOLERANCE =>
        {
            None
        }
        _ => (released != today).then(|| format!(" was {released}, and is {today}")),
    }
}

/// Returns the named fields of an object.
pub fn pick(object: &Value, keys: &[&str]) -> Value {
    Value::from_iter(keys.iter().map(|&key| (key, object[key].clone())))
}

/// Returns each metric's value and sample size. The methods behind the intervals may improve.
pub fn scores(summary: &Value) -> Value {
    Value::from_iter(summary["tasks"].as_object().unwrap().iter().map(|(task, results)| {
        let metrics = results["metrics"].as_object().unwrap().iter();
        (task, Value::from_iter(metrics.map(|(name, own)| (name, pick(own, &["value", "n"])))))
    }))
}

#[test]
fn a_field_may_be_added_but_not_removed_retyped_or_changed() {
    let released = json!({"n": 1, "rows": [{"p": 0.5}, {"q": null}]});
    let lost = |today: &Value| lost_fields("", &[&released], &[today]).len();
    let added = json!({"n": 1, "new": 2, "rows": [{"p": 0.50001, "new": 2}, {"q": null}]});
    assert_eq!((lost(&added), first_change(&released, &added)), (0, None));
    assert_eq!(lost(&json!({"n": 1.0, "rows": [{"p": 0.5}]})), 2);
    assert_eq!(lost(&json!({"n": null, "rows": []})), 2);
    let changed = json!({"n": 1, "rows": [{"p": 0.51}, {"q": null}]});
    assert_eq!(first_change(&released, &changed).unwrap(), ".rows[0].p was 0.5, and is 0.51");
}

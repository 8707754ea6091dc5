//! Jinja's filters of lists and dictionaries, where minijinja's differ.

use std::sync::Arc;

use minijinja::value::{Enumerator, Kwargs, Object, ObjectRepr, Rest};
use minijinja::{Environment, Error, State, Value, filters};

use super::arguments::{Argument, bind};
use super::predicates::is_iterable;
use super::{invalid, print};

/// What a filter such as `selectattr` gives in Python. It is true even if it yields nothing.
#[derive(Debug)]
pub struct Generator(Vec<Value>);

impl Object for Generator {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Iterable
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.clone())
    }

    fn is_true(self: &Arc<Self>) -> bool {
        true
    }
}

pub fn add_to(environment: &mut Environment) {
    let generators = [
        ("map", Value::from_function(filters::map)),
        ("reject", Value::from_function(filters::reject)),
        ("rejectattr", Value::from_function(filters::rejectattr)),
        ("select", Value::from_function(filters::select)),
        ("selectattr", Value::from_function(filters::selectattr)),
    ];
    for (name, filter) in generators {
        environment.add_filter(name, move |state: &State, arguments: Rest<Value>| {
            let items = filter.call(state, &arguments)?.try_iter()?.collect();
            Ok::<_, Error>(Value::from_object(Generator(items)))
        });
    }
    let by_name: [(_, _, &[_]); 3] = [
        ("dictsort", Value::from_function(filters::dictsort), &["case_sensitive", "by", "reverse"]),
        ("sort", Value::from_function(filters::sort), &["reverse", "case_sensitive", "attribute"]),
        ("unique", Value::from_function(filters::unique), &["case_sensitive", "attribute"]),
    ];
    for (name, filter, parameters) in by_name {
        environment.add_filter(name, move |state: &State, value: Value, arguments: Rest<Value>| {
            filter.call(state, &[value, named(parameters, &arguments)?])
        });
    }
    environment.add_filter("count", length);
    environment.add_filter("first", |value: Value| {
        Ok::<_, Error>(items(value)?.into_iter().next().unwrap_or_default())
    });
    environment.add_filter("items", entries);
    environment.add_filter("join", join);
    environment
        .add_filter("last", |value: Value| Ok::<_, Error>(items(value)?.pop().unwrap_or_default()));
    environment.add_filter("length", length);
    environment.add_filter("list", items);
    environment.add_filter("max", |value, arguments| extreme(value, arguments, Value::gt));
    environment.add_filter("min", |value, arguments| extreme(value, arguments, Value::lt));
    environment.add_filter("sum", sum);
}

/// Names the positional arguments, for a filter of minijinja's that takes them only by name.
fn named(parameters: &[&str], arguments: &[Value]) -> Result<Value, Error> {
    let names: [&str; 3] =
        std::array::from_fn(|place| parameters.get(place).copied().unwrap_or(""));
    let bound = names.into_iter().zip(bind(arguments, names)?);
    Ok(Kwargs::from_iter(bound.filter_map(|(name, argument)| Some((name, argument.0?)))).into())
}

/// minijinja would loop over none as if it were empty.
fn items(value: Value) -> Result<Vec<Value>, Error> {
    if !is_iterable(&value) {
        return Err(invalid(format!("{value} is not iterable")));
    }
    Ok(value.try_iter()?.collect())
}

fn length(value: &Value) -> Result<usize, Error> {
    if value.is_undefined() { Ok(0) } else { filters::length(value) }
}

fn entries(value: &Value) -> Result<Value, Error> {
    if value.is_undefined() { Ok(Vec::<Value>::new().into()) } else { filters::items(value) }
}

/// Follows an attribute such as `function.name` or `0` from the item.
fn attribute_of(item: &Value, attribute: &Argument) -> Result<Value, Error> {
    let path = attribute.text_or("")?;
    path.split_terminator('.').try_fold(item.clone(), |item, key| match key.parse() {
        Ok(place) => item.get_item_by_index(place),
        Err(_) => item.get_attr(key),
    })
}

fn join(value: Value, arguments: Rest<Value>) -> Result<String, Error> {
    let [separator, attribute] = bind(&arguments, ["d", "attribute"])?;
    let text = |item| Ok(print::text(&attribute_of(&item, &attribute)?)?.into_owned());
    let texts: Result<Vec<_>, Error> = items(value)?.into_iter().map(text).collect();
    Ok(texts?.join(&separator.text_or("")?))
}

fn sum(state: &State, value: Value, arguments: Rest<Value>) -> Result<Value, Error> {
    let [attribute, start] = bind(&arguments, ["attribute", "start"])?;
    let terms = items(value)?.into_iter().map(|item| attribute_of(&item, &attribute));
    filters::sum(state, start.0.map(Ok).into_iter().chain(terms).collect::<Result<_, _>>()?)
}

/// Returns the first item that no other `beats`.
fn extreme(
    value: Value,
    arguments: Rest<Value>,
    beats: fn(&Value, &Value) -> bool,
) -> Result<Value, Error> {
    let [case_sensitive, attribute] = bind(&arguments, ["case_sensitive", "attribute"])?;
    let mut best: Option<(Value, Value)> = None;
    for item in items(value)? {
        let key = attribute_of(&item, &attribute)?;
        let folded = key.as_str().filter(|_| !case_sensitive.is_true()).map(str::to_lowercase);
        let key = folded.map_or(key, Value::from);
        if best.as_ref().is_none_or(|(best, _)| beats(&key, best)) {
            best = Some((key, item));
        }
    }
    Ok(best.map(|(_, item)| item).unwrap_or_default())
}

//! The arguments of a call, which Python takes by position or by name.

use minijinja::{Error, ErrorKind, Value};

use super::{MAX_ADDED_BYTES, invalid, print};

/// An argument that the call may have left out.
#[derive(Default)]
pub struct Argument(pub Option<Value>);

/// Matches the arguments with the parameters of these names.
pub fn bind<const N: usize>(arguments: &[Value], names: [&str; N]) -> Result<[Argument; N], Error> {
    let (positional, named) = match arguments {
        [positional @ .., named] if named.is_kwargs() => (positional, Some(named)),
        positional => (positional, None),
    };
    if positional.len() > N {
        return Err(ErrorKind::TooManyArguments.into());
    }
    let mut bound = std::array::from_fn(|place| Argument(positional.get(place).cloned()));
    for (name, value) in named.into_iter().flat_map(pairs) {
        let place = names.iter().position(|own| Some(*own) == name.as_str());
        let place = place.ok_or_else(|| invalid(format!("there is no argument '{name}'")))?;
        bound[place] = Argument(Some(value));
    }
    Ok(bound)
}

/// Returns a dictionary's keys and values.
pub fn pairs(map: &Value) -> impl Iterator<Item = (Value, Value)> + use<> {
    map.as_object().and_then(|map| map.try_iter_pairs()).into_iter().flatten()
}

impl Argument {
    /// Returns the value, unless it is absent or none.
    pub fn given(&self) -> Option<&Value> {
        self.0.as_ref().filter(|value| !value.is_none())
    }

    pub fn required(&self) -> Result<&Value, Error> {
        self.0.as_ref().ok_or_else(|| ErrorKind::MissingArgument.into())
    }

    pub fn is_true(&self) -> bool {
        self.given().is_some_and(Value::is_true)
    }

    pub fn text_or(&self, default: &str) -> Result<String, Error> {
        self.given().map_or(Ok(default.into()), |value| Ok(print::text(value)?.into()))
    }

    pub fn text(&self) -> Result<String, Error> {
        Ok(print::text(self.required()?)?.into())
    }

    pub fn integer_or(&self, default: i64) -> Result<i64, Error> {
        self.given().map_or(Ok(default), |value| value.clone().try_into())
    }

    /// Reads a greatest number of times, of which a negative one means no limit.
    pub fn limit(&self) -> Result<usize, Error> {
        Ok(self.integer_or(-1)?.try_into().unwrap_or(usize::MAX))
    }

    /// Reads a number of characters to fill.
    pub fn width_or(&self, default: i64) -> Result<usize, Error> {
        match self.integer_or(default)?.try_into().unwrap_or(0) {
            width @ ..=MAX_ADDED_BYTES => Ok(width),
            width => Err(invalid(format!("a width of {width} is too great"))),
        }
    }

    /// Reads an indentation, which is a text or a number of spaces.
    pub fn indentation_or(&self, default: i64) -> Result<String, Error> {
        match self.given().and_then(Value::as_str) {
            Some(text) => Ok(text.into()),
            None => Ok(" ".repeat(self.width_or(default)?)),
        }
    }
}

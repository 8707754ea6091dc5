//! Jinja's tests, as in `tools is iterable`.

use minijinja::value::ValueKind::{self, Bool, Iterable, Map, Number, Seq, Undefined};
use minijinja::{Environment, Value};

use super::methods::has_only_case;
use super::sequence_filters::Generator;

/// Python can loop over these, and take their length. None is not among them.
const COLLECTIONS: [ValueKind; 5] = [ValueKind::String, Seq, Iterable, Map, Undefined];

pub fn add_to(environment: &mut Environment) {
    environment.add_test("iterable", is_iterable);
    environment.add_test("sequence", |value: &Value| {
        is_iterable(value) && value.downcast_object_ref::<Generator>().is_none()
    });
    environment.add_test("number", |value: &Value| matches!(value.kind(), Number | Bool));
    environment.add_test("callable", is_callable);
    environment.add_test("lower", |text: String| has_only_case(&text, char::is_lowercase));
    environment.add_test("upper", |text: String| has_only_case(&text, char::is_uppercase));
}

pub fn is_iterable(value: &Value) -> bool {
    COLLECTIONS.contains(&value.kind())
}

/// minijinja's functions are plain objects, and its macros are maps that tell of their caller.
fn is_callable(value: &Value) -> bool {
    let is_macro = value.get_attr("caller").is_ok_and(|caller| caller.kind() == Bool);
    is_macro || matches!(value.kind(), ValueKind::Plain | Undefined)
}

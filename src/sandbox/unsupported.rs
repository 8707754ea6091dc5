//! Tells the Python that the interpreter lacks from the mistakes of the code, which it reports with
//! the same exceptions.

use monty_types::{ExcType, MontyException};

/// CPython's built-in functions and types.
const BUILT_INS: &str = "\
     abs aiter all anext any ascii bin bool breakpoint bytearray bytes callable chr \
     classmethod compile complex delattr dict dir divmod enumerate eval exec exit filter \
     float format frozenset getattr globals hasattr hash help hex id input int isinstance \
     issubclass iter len list locals map max memoryview min next object oct open ord pow \
     print property quit range repr reversed round set setattr slice sorted staticmethod str \
     sum super tuple type vars zip";

/// The members of CPython's common types. The interpreter lacks a few, and can call the rest but
/// not pass them on, as in `key=letters.index`.
#[rustfmt::skip]
const MEMBERS: [(&str, &str); 7] = [
    ("str", "capitalize casefold center count encode endswith expandtabs find format format_map \
        index isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric \
        isprintable isspace istitle isupper join ljust lower lstrip maketrans partition \
        removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip split \
        splitlines startswith strip swapcase title translate upper zfill"),
    ("list", "append clear copy count extend index insert pop remove reverse sort"),
    ("tuple", "count index"),
    ("dict", "clear copy fromkeys get items keys pop popitem setdefault update values"),
    ("set", "add clear copy difference difference_update discard intersection intersection_update \
        isdisjoint issubset issuperset pop remove symmetric_difference \
        symmetric_difference_update union update"),
    ("range", "count index start step stop"),
    ("int", "as_integer_ratio bit_count bit_length conjugate denominator from_bytes imag \
        numerator real to_bytes"),
];

/// These are parts of the messages with which the interpreter turns down valid operations.
const REFUSALS: [&str; 9] = [
    "not yet support",
    "invalid unpacking target: subscript",
    "invalid unpacking target: attribute",
    // It makes a list of a generator expression.
    "'list' object is not an iterator",
    "'type' object is not subscriptable",
    "indices must be integers or slices, not slice",
    "for %: 'str' and",
    "for |: 'dict' and 'dict'",
    "'file' argument is not supported",
];

/// The interpreter takes a call of an unknown name for a call to its host. Python does not.
pub fn as_python_has_it(error: MontyException) -> MontyException {
    let call = error.message().and_then(|message| message.strip_prefix("External function '"));
    let Some((name, _)) = call.and_then(|rest| rest.split_once('\'')) else { return error };
    let message = format!("name '{name}' is not defined");
    MontyException::with_traceback(ExcType::NameError, Some(message), error.traceback().into())
}

/// The code has the benefit of the doubt over a missing module, or a missing part of one.
pub fn is_unsupported(error: &MontyException) -> bool {
    let message = error.message().unwrap_or_default();
    let quoted = Vec::from_iter(message.split('\'').skip(1).step_by(2));
    let holds = |names: &str, name: &str| names.split(' ').any(|own| own == name);
    match (error.exc_type(), &quoted[..]) {
        (ExcType::ModuleNotFoundError | ExcType::ImportError, _) => true,
        (ExcType::NotImplementedError, _) => {
            message.contains("support") || message.contains("standard execution")
        }
        (ExcType::NameError, [name]) => holds(BUILT_INS, name),
        (ExcType::AttributeError, [owner, name]) => {
            message.starts_with("module ")
                || *owner == "module"
                || MEMBERS.iter().any(|(own, members)| own == owner && holds(members, name))
        }
        _ => REFUSALS.iter().any(|refusal| message.contains(refusal)),
    }
}

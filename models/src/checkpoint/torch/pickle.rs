//! candle's pickle reader, held to a budget. It makes inert values: nothing that a pickle names is
//! imported or called.
//!
//! Left alone, it copies an object each time that the pickle remembers or recalls it, so a few
//! bytes can stand for terabytes. Whatever a step makes or copies is then on top of the stack, so
//! charging for that after each step bounds memory, time and depth.

use anyhow::{Context, Result, ensure};
use candle_core::pickle::{Object, Stack};

pub const MAX_PICKLE: u64 = 16 << 20;
/// The most objects that a pickle may make. A tensor costs about 200.
const BUDGET: usize = 1 << 22;
const MAX_DEPTH: usize = 32;

/// Reads one pickle, and leaves `rest` at its end.
pub fn unpickle(rest: &mut &[u8]) -> Result<Object> {
    const TEXT: u8 = b'X';
    const LONG: u8 = 0x8a;
    let (mut stack, mut budget) = (Stack::empty(), BUDGET);
    loop {
        // candle trusts the lengths that these claim.
        match **rest {
            [TEXT, a, b, c, d, ..] => ensure!(
                u32::from_le_bytes([a, b, c, d]) as usize <= rest.len(),
                "its pickle ends inside a text"
            ),
            [LONG, length, ..] => ensure!(length <= 8, "its pickle holds a huge number"),
            _ => {}
        }
        if stack.read(rest)? {
            return Ok(stack.finalize()?);
        }
        if let Some(top) = stack.stack().last() {
            charge(top, &mut budget, MAX_DEPTH)?;
        }
    }
}

fn charge(object: &Object, budget: &mut usize, depth: usize) -> Result<()> {
    let depth = depth.checked_sub(1).context("its pickle is nested too deeply")?;
    let text = match object {
        Object::Unicode(text) => text.len(),
        Object::Class { module_name, class_name } => module_name.len() + class_name.len(),
        _ => 0,
    };
    *budget = (budget.checked_sub(1 + text / size_of::<Object>()))
        .context("its pickle unfolds into too many objects")?;
    let mut inner = |object: &Object| charge(object, budget, depth);
    match object {
        Object::Tuple(items) | Object::List(items) => items.iter().try_for_each(inner),
        Object::Dict(pairs) => {
            pairs.iter().flat_map(|(key, value)| [key, value]).try_for_each(inner)
        }
        Object::Reduce { callable, args } | Object::Build { callable, args } => {
            inner(callable).and_then(|()| inner(args))
        }
        Object::PersistentLoad(id) => inner(id),
        _ => Ok(()),
    }
}

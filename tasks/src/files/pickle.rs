//! The pickles that NumPy writes for arrays of objects, read as data. Nothing is executed: the three
//! NumPy constructors are recognised by name, and any other global is refused.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::array::{MAX_VALUES, elements, nest, unfolded_size};

const MAX_DEPTH: usize = 32;
const MAX_OPCODES: usize = 4 * MAX_VALUES;

/// An index into the heap. Objects are shared, and may be filled after they are first used.
type Handle = usize;

enum Object<'a> {
    Plain(Value),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// A list or a tuple.
    List(Vec<Handle>),
    /// A dictionary's keys and values in turn.
    Dict(Vec<Handle>),
    Global(Constructor),
    Built {
        by: Constructor,
        arguments: Handle,
        state: Option<Handle>,
    },
}

#[derive(Clone, Copy)]
enum Constructor {
    Array,
    Dtype,
    Scalar,
}

pub fn load(bytes: &[u8]) -> Result<Value> {
    let mut machine = Unpickler { rest: bytes, ..Unpickler::default() };
    let root = machine.run()?;
    Heap { objects: &machine.heap, budget: MAX_VALUES }.value(root, MAX_DEPTH)
}

#[derive(Default)]
struct Unpickler<'a> {
    rest: &'a [u8],
    heap: Vec<Object<'a>>,
    stack: Vec<Handle>,
    marks: Vec<usize>,
    memo: HashMap<usize, Handle>,
}

impl<'a> Unpickler<'a> {
    /// The opcodes are those of Python's `pickletools`, protocols 2 to 4.
    fn run(&mut self) -> Result<Handle> {
        for _ in 0..MAX_OPCODES {
            match self.take(1)?[0] {
                b'.' => return self.top(),
                0x80 => _ = self.take(1)?,
                0x95 => _ = self.take(8)?,
                b'(' => self.marks.push(self.stack.len()),
                b'q' => self.number(1).and_then(|key| self.remember(key))?,
                b'r' => self.number(4).and_then(|key| self.remember(key))?,
                0x94 => self.remember(self.memo.len())?,
                b'h' => self.recall(1)?,
                b'j' => self.recall(4)?,
                b'a' => self.pop(1).and_then(|item| self.extend(item))?,
                b's' => self.pop(2).and_then(|pair| self.extend(pair))?,
                b'e' | b'u' => self.pop_marked().and_then(|items| self.extend(items))?,
                b'b' => {
                    let (new, top) = (self.pop(1)?[0], self.top()?);
                    let Object::Built { state, .. } = &mut self.heap[top] else { bail!(MALFORMED) };
                    *state = Some(new);
                }
                opcode => {
                    let object = self.object(opcode)?;
                    self.stack.push(self.heap.len());
                    self.heap.push(object);
                }
            }
        }
        bail!("its pickle is too large")
    }

    fn object(&mut self, opcode: u8) -> Result<Object<'a>> {
        Ok(match opcode {
            b'N' => Object::Plain(Value::Null),
            0x88 | 0x89 => Object::Plain((opcode == 0x88).into()),
            b'K' => Object::Plain(self.number(1)?.into()),
            b'M' => Object::Plain(self.number(2)?.into()),
            b'J' => Object::Plain((self.number(4)? as i32).into()),
            b'G' => Object::Plain(f64::from_be_bytes(self.take(8)?.try_into()?).into()),
            0x8c => Object::Text(str::from_utf8(self.counted(1)?)?),
            b'X' => Object::Text(str::from_utf8(self.counted(4)?)?),
            b'C' => Object::Bytes(self.counted(1)?),
            b'B' => Object::Bytes(self.counted(4)?),
            b']' | b')' => Object::List(Vec::new()),
            0x85..=0x87 => Object::List(self.pop(usize::from(opcode - 0x84))?),
            b't' => Object::List(self.pop_marked()?),
            b'}' => Object::Dict(Vec::new()),
            b'c' => global(self.line()?, self.line()?)?,
            0x93 => match Vec::from_iter(self.pop(2)?.iter().map(|&part| &self.heap[part]))[..] {
                [Object::Text(module), Object::Text(name)] => global(module, name)?,
                _ => bail!(MALFORMED),
            },
            b'R' => {
                let call = self.pop(2)?;
                let Object::Global(by) = self.heap[call[0]] else { bail!(MALFORMED) };
                Object::Built { by, arguments: call[1], state: None }
            }
            _ => bail!("its pickle has the opcode {opcode:#04x}, which plain data do not need"),
        })
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).context("its pickle is cut short")
    }

    /// Reads an unsigned little-endian number.
    fn number(&mut self, width: usize) -> Result<usize> {
        Ok(self.take(width)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn counted(&mut self, width: usize) -> Result<&'a [u8]> {
        self.number(width).and_then(|count| self.take(count))
    }

    fn line(&mut self) -> Result<&'a str> {
        let length = self.rest.iter().position(|&byte| byte == b'\n').context(MALFORMED)?;
        Ok(str::from_utf8(&self.take(length + 1)?[..length])?)
    }

    fn top(&self) -> Result<Handle> {
        self.stack.last().copied().context(MALFORMED)
    }

    fn pop(&mut self, count: usize) -> Result<Vec<Handle>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).context(MALFORMED)?))
    }

    fn pop_marked(&mut self) -> Result<Vec<Handle>> {
        let mark = self.marks.pop().context(MALFORMED)?;
        self.pop(self.stack.len().checked_sub(mark).context(MALFORMED)?)
    }

    fn remember(&mut self, key: usize) -> Result<()> {
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn recall(&mut self, width: usize) -> Result<()> {
        let key = self.number(width)?;
        self.stack.push(*self.memo.get(&key).context(MALFORMED)?);
        Ok(())
    }

    fn extend(&mut self, more: Vec<Handle>) -> Result<()> {
        let top = self.top()?;
        let (Object::List(items) | Object::Dict(items)) = &mut self.heap[top] else {
            bail!(MALFORMED)
        };
        items.extend(more);
        Ok(())
    }
}

const MALFORMED: &str = "its pickle is malformed";

fn global(module: &str, name: &str) -> Result<Object<'static>> {
    let multiarray = matches!(module, "numpy.core.multiarray" | "numpy._core.multiarray");
    Ok(match (module, name) {
        (_, "_reconstruct") if multiarray => Object::Global(Constructor::Array),
        (_, "scalar") if multiarray => Object::Global(Constructor::Scalar),
        ("numpy", "dtype") => Object::Global(Constructor::Dtype),
        // This class is only ever an argument.
        ("numpy", "ndarray") => Object::Plain(Value::Null),
        _ => bail!("its pickle would run {module:.60}.{name:.60}, and only plain data are read"),
    })
}

/// Unfolds shared objects, within a budget, since a few of them can stand for billions.
struct Heap<'a> {
    objects: &'a [Object<'a>],
    budget: usize,
}

impl<'a> Heap<'a> {
    fn value(&mut self, handle: Handle, depth: usize) -> Result<Value> {
        let depth = depth.checked_sub(1).context("its pickle is nested too deeply")?;
        self.spend(1)?;
        Ok(match self.objects[handle] {
            Object::Plain(ref value) => value.clone(),
            Object::Text(text) => self.spend(text.len() / 32).map(|()| text.into())?,
            Object::List(_) => self.values(handle, depth)?.into(),
            Object::Dict(ref items) => {
                let pairs = items.as_chunks().0.iter().map(|&[key, value]| {
                    let Value::String(key) = self.value(key, depth)? else { bail!(MALFORMED) };
                    Ok((key, self.value(value, depth)?))
                });
                Value::Object(pairs.collect::<Result<_>>()?)
            }
            Object::Built { by: Constructor::Scalar, arguments, .. } => {
                let &[dtype, data] = self.list(arguments)? else { bail!(MALFORMED) };
                nest(&[], self.elements(dtype, data, depth)?)?
            }
            Object::Built { by: Constructor::Array, state: Some(state), .. } => {
                let &[_, shape, dtype, fortran, data] = self.list(state)? else { bail!(MALFORMED) };
                ensure!(self.value(fortran, depth)? == false, "it is in Fortran order");
                let shape: Vec<usize> = serde_json::from_value(self.value(shape, depth)?)?;
                self.spend(unfolded_size(&shape))?;
                nest(&shape, self.elements(dtype, data, depth)?)?
            }
            _ => bail!(MALFORMED),
        })
    }

    fn values(&mut self, list: Handle, depth: usize) -> Result<Vec<Value>> {
        self.list(list)?.iter().map(|&item| self.value(item, depth)).collect()
    }

    fn elements(&mut self, dtype: Handle, data: Handle, depth: usize) -> Result<Vec<Value>> {
        let Object::Bytes(bytes) = self.objects[data] else { return self.values(data, depth) };
        let Object::Built { arguments, state: Some(state), .. } = self.objects[dtype] else {
            bail!(MALFORMED)
        };
        self.spend(bytes.len() / 8)?;
        let (kind, order) = (self.text(arguments, 0)?, self.text(state, 1)?);
        elements(&format!("{order:.1}{kind:.12}"), bytes)
    }

    fn list(&self, handle: Handle) -> Result<&'a [Handle]> {
        let Object::List(items) = &self.objects[handle] else { bail!(MALFORMED) };
        Ok(items)
    }

    fn text(&self, list: Handle, index: usize) -> Result<&'a str> {
        let item = self.list(list)?.get(index).map(|&item| &self.objects[item]);
        let Some(Object::Text(text)) = item else { bail!(MALFORMED) };
        Ok(text)
    }

    fn spend(&mut self, values: usize) -> Result<()> {
        self.budget = self.budget.checked_sub(values).context("its pickle is too large")?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::Rng;
    use serde_json::json;

    use super::*;

    /// NumPy's `pickle.dumps` of an object array that holds
    /// `{"a": [np.int64(7), np.str_("é"), 1.5], "b": np.array([[1, 2], [3, 4]])}`, at protocols 3 and 4.
    const SAMPLES: [&[u8]; 2] =
        [include_bytes!("samples/protocol3.pickle"), include_bytes!("samples/protocol4.pickle")];

    #[test]
    fn arrays_scalars_and_containers_are_read() {
        for sample in SAMPLES {
            assert_eq!(load(sample).unwrap(), json!({"a": [7, "é", 1.5], "b": [[1, 2], [3, 4]]}));
        }
    }

    #[test]
    fn code_circles_and_bombs_are_refused() {
        let refusal = |pickle: &[u8]| load(pickle).unwrap_err().to_string();
        assert!(refusal(b"\x80\x03cos\nsystem\nX\x02\0\0\0ls\x85R.").contains("os.system"));
        assert!(refusal(b"\x80\x03]q\0h\0a.").contains("too deeply"));
        let doubled = b"q\0h\0\x86".repeat(30);
        assert!(refusal(&[b"N", &doubled[..], b"."].concat()).contains("too large"));
    }

    #[test]
    fn damage_never_panics_and_a_cut_is_always_noticed() {
        let mut random = crate::seed::stream("pickle", "", 0);
        for sample in SAMPLES {
            assert!((0..sample.len()).all(|length| load(&sample[..length]).is_err()));
            for _ in 0..5000 {
                let mut damaged = sample.to_vec();
                damaged[random.random_range(0..sample.len())] = random.random();
                let _ = load(&damaged);
            }
        }
    }
}

//! A pickled state dictionary, whose tensors are views of storages that lie elsewhere in the file.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use candle_core::pickle::Object;
use corvid_kernels::WeightType;

use crate::checkpoint::{Entry, Index};

/// Lists the tensors by name. One that is not a plain tensor has no view.
pub fn views(state: &Object) -> Result<Vec<(&str, Option<View<'_>>)>> {
    let Object::Dict(items) = state else { bail!("it holds no dictionary of tensors") };
    let views = items.iter().filter_map(|item| match item {
        (Object::Unicode(name), value @ Object::Reduce { .. }) => {
            Some((name.as_str(), view(value)))
        }
        _ => None,
    });
    Ok(views.collect())
}

/// `locate` gives the bytes of the file that hold a storage.
pub fn index(state: &Object, mut locate: impl FnMut(&str) -> Result<Range<u64>>) -> Result<Index> {
    let mut index = Index::new();
    for (name, view) in views(state)? {
        let entry = if let Some(view) = view {
            let Range { start, end } = locate(view.storage)?;
            let entry = view.entry(start, end - start);
            entry.with_context(|| format!("'{name}' overruns its storage"))?
        } else {
            // It may be a tensor of another kind, so it must still be accounted for.
            let dtype = Err("an object other than a plain tensor".into());
            Entry { dtype, shape: Vec::new(), offset: 0, column_major: false }
        };
        index.push((name.into(), entry));
    }
    Ok(index)
}

/// A tensor as a view of a storage. Its offset and strides count elements.
pub struct View<'a> {
    pub storage: &'a str,
    pub class: &'a str,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

fn view(object: &Object) -> Option<View<'_>> {
    let Object::Reduce { callable, args } = object else { return None };
    let (Object::Class { class_name, .. }, Object::Tuple(arguments)) = (&**callable, &**args)
    else {
        return None;
    };
    match (class_name.as_str(), &arguments[..]) {
        ("_rebuild_parameter" | "_rebuild_parameter_with_state", [tensor, ..]) => view(tensor),
        ("_rebuild_tensor_v2", [Object::PersistentLoad(storage), offset, shape, strides, ..]) => {
            let Object::Tuple(storage) = &**storage else { return None };
            let [_, Object::Class { class_name, .. }, Object::Unicode(key), ..] = &storage[..]
            else {
                return None;
            };
            Some(View {
                storage: key,
                class: class_name,
                offset: number(offset)?,
                shape: numbers(shape)?,
                strides: numbers(strides)?,
            })
        }
        _ => None,
    }
}

fn number(object: &Object) -> Option<usize> {
    object.clone().int_or_long().ok()?.try_into().ok()
}

fn numbers(object: &Object) -> Option<Vec<usize>> {
    let Object::Tuple(items) = object else { return None };
    items.iter().map(number).collect()
}

impl View<'_> {
    fn entry(self, storage_start: u64, storage_size: u64) -> Option<Entry> {
        let mut dtype = match self.class {
            "FloatStorage" => Ok(WeightType::F32),
            "HalfStorage" => Ok(WeightType::F16),
            "BFloat16Storage" => Ok(WeightType::BF16),
            other => Err(other.to_owned()),
        };
        let column_major = match (&self.shape[..], &self.strides[..]) {
            ([_], [1]) => false,
            (&[_, columns], &[down, 1]) if down == columns => false,
            (&[rows, _], &[1, across]) if across == rows => true,
            _ => {
                dtype = dtype.and(Err("a strided view".into()));
                false
            }
        };
        let size = dtype.as_ref().map_or(0, |dtype| dtype.type_size());
        let count =
            self.shape.iter().try_fold(1usize, |count, &length| count.checked_mul(length))?;
        let end = self.offset.checked_add(count)?.checked_mul(size)?;
        let offset = storage_start.checked_add((self.offset * size) as u64)?;
        (end as u64 <= storage_size).then_some(Entry {
            dtype,
            shape: self.shape,
            offset,
            column_major,
        })
    }
}

//! An analogy, and the tables that hold them: ours, the authors' and a user's.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::Variant;
use crate::files::{Row, Table};
use crate::notices::{Notify, RESPELLED, has_respellings};
use crate::prose::one_line;

pub const RELATIONS: [&str; 7] =
    ["synonym", "opposite", "function", "category", "linear_order", "causal", "composition"];

/// Whether C comes from the same domain as A and B.
pub const DISTANCES: [&str; 2] = ["near", "far"];

#[derive(Debug, Clone, PartialEq)]
pub struct Analogy {
    /// The analogy's place in its table, from 0.
    pub number: usize,
    pub relation: Option<String>,
    pub distance: Option<&'static str>,
    /// The stem ends in a space, which belongs to a candidate's first token in most vocabularies.
    pub stem: String,
    pub key: String,
    pub foils: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    TwoChoice,
    FivePair,
}

impl Form {
    pub fn chance(self) -> f64 {
        1.0 / self.candidates().len() as f64
    }

    /// Returns the bundled analogies, which a model wrote.
    pub fn bundled(self) -> Vec<Analogy> {
        let table = match self {
            Self::TwoChoice => include_str!("two_choice.csv"),
            Self::FivePair => include_str!("five_pair.csv"),
        };
        self.read("the bundled items", table.as_bytes(), &drop)
            .expect("the bundled table is well formed")
    }

    pub fn read(self, name: &str, bytes: &[u8], notify: Notify) -> Result<Vec<Analogy>> {
        let columns = |form: Self| [form.stem(), &form.candidates().concat()].concat();
        let open = |form: Self| Table::new(name, bytes, &columns(form));
        let other = if self == Self::TwoChoice { Self::FivePair } else { Self::TwoChoice };
        let table = match open(self) {
            Err(_) if open(other).is_ok() => bail!(
                "{name} holds items with {} choices; pass --task {}",
                other.candidates().len(),
                Variant { form: other, growing: true }.name()
            ),
            table => table?,
        };
        let known = [&columns(self)[..], &["Relation", "Distance"]].concat();
        table.notices_given(&known).into_iter().for_each(notify);
        let mut relation = None;
        let analogies = table.rows().enumerate().map(|(number, row)| {
            // The authors name a relation only on the first row of its block.
            relation = relation_of(row)?.or(relation.take());
            let mut candidates = self.candidates_of(row)?;
            let stem = match &terms(row, self.stem())?[..] {
                [a, b, c] => format!("{a} : {b} :: {c} : "),
                pair => format!("{} :: ", pair.join(" : ")),
            };
            Ok(Analogy {
                number,
                relation: relation.clone(),
                distance: distance_of(row)?,
                stem,
                key: candidates.remove(0),
                foils: candidates,
            })
        });
        let analogies = analogies.collect::<Result<Vec<_>>>()?;
        let relations = BTreeSet::from_iter(analogies.iter().flat_map(|own| &own.relation));
        if has_respellings(relations.into_iter()) {
            notify(format!("in {name}, under 'Relation', {RESPELLED}"));
        }
        Ok(analogies)
    }

    fn stem(self) -> &'static [&'static str] {
        match self {
            Self::TwoChoice => &["A", "B", "C"],
            Self::FivePair => &["A", "B"],
        }
    }

    /// Returns the columns of each candidate, with the key first.
    fn candidates(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::TwoChoice => &[&["D"], &["D'"]],
            Self::FivePair => {
                &[&["C", "D"], &["C2", "D2"], &["C3", "D3"], &["C4", "D4"], &["C5", "D5"]]
            }
        }
    }

    fn candidates_of(self, row: Row) -> Result<Vec<String>> {
        let mut candidates = Vec::new();
        for columns in self.candidates() {
            let candidate = terms(row, columns)?.join(" : ");
            if candidates.contains(&candidate) {
                return Err(row.error(format!("it offers {candidate:?} twice; change one")));
            }
            candidates.push(candidate);
        }
        Ok(candidates)
    }
}

fn terms(row: Row, columns: &[&str]) -> Result<Vec<String>> {
    let term = |column: &&str| match words(row, column)? {
        term if term.is_empty() => Err(row.error(format!("column {column} is empty; fill it in"))),
        term => Ok(term),
    };
    columns.iter().map(term).collect()
}

/// Returns the cell's words with single spaces, since a stray one would change a candidate's
/// tokens.
fn words(row: Row, column: &str) -> Result<String> {
    Ok(one_line(row.get(column)?))
}

fn relation_of(row: Row) -> Result<Option<String>> {
    Ok(match words(row, "Relation")?.to_lowercase().replace([' ', '-'], "_").as_str() {
        "" => None,
        "antonym" => Some("opposite".into()),
        "category_members" => Some("category".into()),
        // The name is bounded, since each row below takes a copy of it.
        name if name.len() > 200 => return Err(row.error("its Relation is too long; shorten it")),
        name => Some(name.into()),
    })
}

fn distance_of(row: Row) -> Result<Option<&'static str>> {
    let written = words(row, "Distance")?;
    let distance = DISTANCES.into_iter().find(|known| known.eq_ignore_ascii_case(&written));
    if distance.is_none() && !written.is_empty() {
        return Err(row.error(format!("its Distance is {written:?}; write near, far or nothing")));
    }
    Ok(distance)
}

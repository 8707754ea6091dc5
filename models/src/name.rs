//! The forms that a model's name can take.

use std::path::{Path, PathBuf};

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, refuse};

use crate::gguf::starts_as_gguf;

#[derive(Debug, PartialEq)]
pub enum ModelName {
    Folder(PathBuf),
    GgufFile(PathBuf),
    Hub {
        id: String,
        revision: String,
        /// The ending of the GGUF to take, such as `Q4_K_M`.
        variant: Option<String>,
    },
}

impl ModelName {
    /// A path that exists wins over a hub id.
    pub fn parse(name: &str) -> Result<Self> {
        let path = Path::new(name);
        let is_gguf = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("gguf"));
        if path.is_dir() {
            return Ok(Self::Folder(path.into()));
        } else if path.is_file() {
            let starts_as_gguf = starts_as_gguf(path)
                .or_refuse(|cause| format!("cannot read {name}: {cause}; check the file"))?;
            // A file that is only named like one goes on to an error that says what it is.
            if !starts_as_gguf && !is_gguf {
                refuse!("{name} is a file but no GGUF; pass the folder that holds config.json");
            }
            return Ok(Self::GgufFile(path.into()));
        }

        let (rest, variant) =
            name.split_once(':').map_or((name, None), |(rest, v)| (rest, Some(v)));
        let (id, revision) = rest.split_once('@').unwrap_or((rest, "main"));
        let is_id = id.split('/').count() == 2 && id.split('/').all(is_plain_word);
        if !is_id || !revision.split('/').all(is_plain_word) || (is_gguf && variant.is_none()) {
            refuse!(
                "no model at '{name}'; pass a folder, a GGUF file or a hub id such as \
                 HuggingFaceTB/SmolLM2-135M"
            );
        }
        Ok(Self::Hub {
            id: id.into(),
            revision: revision.into(),
            variant: variant.map(String::from),
        })
    }

    /// Turns `org/name:A,B` into `org/name:A` and `org/name:B`. Any other name stays as it is.
    pub fn each_file(name: &str) -> Result<Vec<String>> {
        let (Ok(Self::Hub { .. }), Some((repository, list))) =
            (Self::parse(name), name.split_once(':'))
        else {
            return Ok(vec![name.into()]);
        };
        let variants = Vec::from_iter(list.split(',').map(str::trim));
        for (index, variant) in variants.iter().enumerate() {
            let is_repeated = variants[..index].iter().any(|own| own.eq_ignore_ascii_case(variant));
            if variant.is_empty() || is_repeated {
                refuse!(
                    "'{name}' has an empty or a repeated tag; name each file once, as in org/name:Q8_0,IQ4_XS"
                );
            }
        }
        Ok(variants.iter().map(|variant| format!("{repository}:{variant}")).collect())
    }
}

/// Returns the last component of a path or a hub id, with either system's separators.
pub fn short_name(name: &str) -> &str {
    name.rsplit(['/', '\\']).find(|part| !part.is_empty()).unwrap_or(name)
}

/// Returns the [`short_name`] after `.` and any links are resolved.
pub fn resolved_short_name(name: impl AsRef<Path>) -> String {
    let name = name.as_ref();
    short_name(&name.canonicalize().unwrap_or(name.into()).to_string_lossy()).into()
}

/// Returns whether the word is safe as one component of a path or a URL.
pub fn is_plain_word(word: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte);
    !word.is_empty() && !word.starts_with('.') && word.bytes().all(allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hub_ids_take_a_revision_and_a_variant() {
        let expected = ModelName::Hub {
            id: "org/name-1.5".into(),
            revision: "refs/pr/2".into(),
            variant: Some("Q4_K_M".into()),
        };
        assert_eq!(ModelName::parse("org/name-1.5@refs/pr/2:Q4_K_M").unwrap(), expected);
    }

    #[test]
    fn a_list_of_variants_names_each_file() {
        let each = |name| ModelName::each_file(name).unwrap();
        assert_eq!(each("o/n@v2:Q8_0, UD-IQ2_M"), ["o/n@v2:Q8_0", "o/n@v2:UD-IQ2_M"]);
        assert_eq!([each("o/n"), each("./a:b,c")], [["o/n"], ["./a:b,c"]]);
        assert!(
            ["o/n:Q8_0,", "o/n:Q8_0,q8_0"].iter().all(|own| ModelName::each_file(own).is_err())
        );
    }

    #[test]
    fn missing_paths_are_not_taken_for_hub_ids() {
        for name in
            ["", "name", "./gone", "../gone", "/a/b", "a/b/c", "a/b.gguf", "a/b@../c", "a/b c"]
        {
            let error = ModelName::parse(name).unwrap_err().to_string();
            assert!(error.starts_with("no model at"), "{name}: {error}");
        }
    }
}

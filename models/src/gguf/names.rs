//! What the names of GGUF files tell: the variant, and the parts of a split model.

/// Returns a name without its ending, and the number of parts that the ending announces.
fn stem(name: &str) -> Option<(&str, Option<u32>)> {
    let (stem, _) = name.rsplit_once('.').filter(|(_, end)| end.eq_ignore_ascii_case("gguf"))?;
    let number =
        |digits: &str| digits.parse().ok().filter(|&number| digits.len() == 5 && number > 0);
    Some(match Vec::from_iter(stem.rsplitn(4, '-'))[..] {
        [count, "of", index, whole] if number(index).and(number(count)).is_some() => {
            (whole, number(count))
        }
        _ => (stem, None),
    })
}

/// Lists the parts that a name announces, in order. It is empty for a name that announces none.
pub fn parts(name: &str) -> Vec<String> {
    let Some((stem, Some(count))) = stem(name) else { return Vec::new() };
    let ending = &name[name.len() - "gguf".len()..];
    (1..=count).map(|index| format!("{stem}-{index:05}-of-{count:05}.{ending}")).collect()
}

/// Returns the stem and one file of each model among `names`, with the shortest stem first.
pub fn models(names: &[String]) -> Vec<(&str, &str)> {
    let models = names.iter().filter(|name| !name.contains("mmproj"));
    let mut models = Vec::from_iter(models.filter_map(|name| Some((stem(name)?.0, name.as_str()))));
    models.sort_by_key(|&(stem, name)| (stem.len(), name));
    models.dedup_by_key(|(stem, _)| *stem);
    models
}

/// Returns the file that `variant` names, by its ending or in full. Of several, it is the one with
/// the least before the variant, whatever its folder, so `Q4_K_M` is not `UD-Q4_K_M` beside a plain one.
pub fn choose<'a>(names: &'a [String], variant: &str) -> Option<&'a str> {
    let variant = variant.to_lowercase();
    let matches = |&(stem, name): &(&str, &str)| {
        let stem = stem.to_lowercase();
        let before = stem.strip_suffix(&variant);
        name.to_lowercase() == variant
            || before
                .is_some_and(|before| before.is_empty() || before.ends_with(['-', '.', '_', '/']))
    };
    let found = models(names).into_iter().filter(matches);
    found.min_by_key(|(stem, _)| stem.rsplit('/').next().map(str::len)).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variant_picks_one_model_and_all_its_parts() {
        let names = [
            "m-BF16.gguf",
            "m-UD-Q4_K_M.gguf",
            "m.q4_k_m.gguf",
            "mmproj-F16.gguf",
            "m-IQ4_XS.gguf",
            "Q8_0/m-Q8_0-00002-of-00002.gguf",
            "Q8_0/m-Q8_0-00001-of-00002.gguf",
            "README.md",
        ]
        .map(String::from);
        assert_eq!(choose(&names, "Q4_K_M"), Some("m.q4_k_m.gguf"));
        assert_eq!(choose(&names, "m-UD-Q4_K_M.gguf"), Some("m-UD-Q4_K_M.gguf"));
        assert_eq!(["F16", "Q4_XS", "Q4_K"].map(|variant| choose(&names, variant)), [None; 3]);
        assert_eq!(parts(choose(&names, "q8_0").unwrap()), [&*names[6], &*names[5]]);
    }

    #[test]
    fn iq_and_dynamic_tags_find_their_own_files() {
        let names = ["m-UD-IQ2_M.gguf", "IQ2_M/m-IQ2_M.gguf", "m-UD-Q4_K_XL.gguf", "m-IQ4_NL.gguf"]
            .map(String::from);
        let found = ["UD-IQ2_M", "IQ2_M", "Q4_K_XL", "iq4_nl"].map(|tag| choose(&names, tag));
        assert_eq!(found, names.each_ref().map(|name| Some(&**name)));
    }
}

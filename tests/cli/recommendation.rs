//! What `compare` prints first and last.

use serde_json::{Value, json};

use crate::compare::{compare, graded};
use crate::support::{Sandbox, list};
use crate::verdicts::answered;

const ITEMS: usize = 400;

/// Run folders with chosen scores, which pass for those of the tiny model.
struct Runs {
    sandbox: Sandbox,
    model: Value,
}

impl Runs {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        sandbox.corvid("run --model tiny --task digit-matrices --limit 1 --out real").succeeded();
        let model = sandbox.json("real/manifest.json")["model"].take();
        Self { sandbox, model }
    }

    /// The folder is named after the precision, and the first `wrong` items are wrong.
    fn add(&self, precision: &str, mib: usize, wrong: usize) {
        graded(&self.sandbox, precision, "digit-matrices", ITEMS, |index| index < wrong);
        self.sandbox.edit_json(&format!("{precision}/manifest.json"), |manifest| {
            manifest["model"] = self.model.clone();
        });
        self.set(precision, "precision", precision);
        self.set(precision, "weight_bytes", mib << 20);
    }

    fn set(&self, run: &str, key: &str, value: impl Into<Value>) {
        let path = format!("{run}/manifest.json");
        self.sandbox.edit_json(&path, |manifest| manifest["model"][key] = value.into());
    }

    /// Returns the kind, the side's name and the text.
    fn recommended(&self, runs: &str) -> [String; 3] {
        let found = compare(&self.sandbox, runs);
        let own = &found["recommendation"];
        let side = list(&found["sides"]).iter().find(|side| side["label"] == own["side"]);
        let text = Vec::from_iter(list(&own["text"]).iter().filter_map(Value::as_str)).join(" ");
        let name = side.map_or("", |side| side["name"].as_str().unwrap());
        [own["kind"].as_str().unwrap(), name, &text].map(String::from)
    }

    #[track_caller]
    fn assert_recommends(&self, runs: &str, kind_and_side: [&str; 2], words: &str) {
        let found = self.recommended(runs);
        assert!(found[..2] == kind_and_side && found[2].contains(words), "{runs}: {found:?}");
    }
}

#[test]
fn the_smallest_side_that_is_the_same_is_recommended() {
    let runs = Runs::new();
    for (precision, mib, wrong) in
        [("f32", 400, 40), ("f16", 200, 40), ("q8_0", 100, 40), ("q5_0", 70, 44), ("q4_0", 50, 120)]
    {
        runs.add(precision, mib, wrong);
    }
    runs.assert_recommends("f32 q4_0 q8_0 f16", ["smallest", "q8_0"], "take 25% of the base's");
    runs.assert_recommends("f32 q5_0 q8_0", ["smallest", "q8_0"], "To settle q5_0, run with");
    runs.assert_recommends("f32 q5_0 q4_0", ["undecided", ""], "To settle q5_0, run with --limit");
    runs.assert_recommends("f32 q5_0 --margin 4", ["smallest", "q5_0"], "within 4 points");
    runs.assert_recommends("f32 q4_0", ["base", "f32"], "every smaller side is worse");
    runs.assert_recommends("q8_0 f16", ["base", "q8_0"], "no smaller: f16");
    runs.assert_recommends("q4_0 f32 q8_0", ["better", "q8_0"], "take 200% of the base's");

    let printed = runs.sandbox.corvid("compare f32 q8_0 q4_0 --out c").succeeded();
    let sides =
        "side size verdict f32 400.00 MiB base q8_0 100.00 MiB same q4_0 50.00 MiB worse in 1 of 2";
    let sentence = &runs.recommended("f32 q8_0 q4_0")[2];
    let words = printed.words();
    assert!(words.contains(sides) && words.ends_with(sentence), "{words}");
    assert!(runs.sandbox.read("c/report.html").contains("<p>Use q8_0: it is the smallest side"));
}

#[test]
fn what_the_verdicts_cannot_show_holds_the_recommendation_back() {
    let runs = Runs::new();
    runs.add("f32", 400, 40);
    runs.add("q8_0", 100, 40);
    runs.set("q8_0", "thinking", json!({"reasoning_tokens": 9}));
    runs.assert_recommends("f32 q8_0", ["smallest", "q8_0, thinking"], "these tasks alone");
    runs.set("q8_0", "thinking", Value::Null);

    runs.sandbox.edit_json("q8_0/manifest.json", |manifest| manifest["trials"] = Value::Null);
    runs.assert_recommends("f32 q8_0", ["undecided", ""], "finish the runs");
    runs.set("q8_0", "random_weights", true);
    runs.assert_recommends("f32 q8_0", ["uninformative", ""], "random weights");

    for run in ["lost", "also-lost"] {
        answered(&runs.sandbox, run, ITEMS, |_| json!({"response": " 1", "choice": " 1"}));
    }
    runs.assert_recommends("lost also-lost", ["uninformative", ""], "no better than chance");

    for run in ["whole", "partial"] {
        graded(&runs.sandbox, run, "digit-matrices", ITEMS, |_| false);
    }
    runs.assert_recommends("whole partial", ["base", "whole"], "no sizes to choose by");
    graded(&runs.sandbox, "whole", "verbal-analogies", 8, |_| false);
    runs.assert_recommends("whole partial", ["undecided", ""], "items of verbal-analogies");
    assert!(runs.sandbox.corvid("compare whole partial").stdout.contains(" incomplete\n"));
}

#[test]
fn long_names_keep_every_line_within_100_columns() {
    let sandbox = Sandbox::new();
    let names = ["a", "b"].map(|start| format!("{start}{}", "-a-very-long-name".repeat(7)));
    names.iter().zip(0..).for_each(|(name, seed)| sandbox.model(name, seed, json!({})));
    std::fs::write(sandbox.path("text.txt"), "a line of text\n".repeat(20)).unwrap();
    let call = format!(
        "compare --model {} --model {} --precision f32,q4_0 --noise-floor --text text.txt \
         --limit 4 --timing-rounds 0 --out c",
        names[0], names[1]
    );
    let printed = sandbox.corvid(&call).succeeded().stdout;
    assert!(printed.lines().all(|line| line.chars().count() <= 100), "{printed}");
    let table = printed.split("\n\n").find(|part| part.starts_with("side ")).unwrap();
    let starts = Vec::from_iter(table.lines().skip(1).map(|line| &line[..3]));
    assert_eq!(starts, ["[1]", "[2]", "[3]", "[4]", "[5]"], "{printed}");
    let sides = sandbox.json("c/comparison.json")["sides"].take();
    let is_noise = Vec::from_iter(list(&sides).iter().map(|side| side["noise_floor"] == true));
    assert_eq!(is_noise, [false, false, false, false, true]);

    let page = sandbox.read("c/report.html");
    for chart in ["KL on the tasks", "KL on the text", "Perplexity"] {
        assert!(page.contains(&format!("{chart} against size")), "{chart}");
    }
    assert!(page.contains("<polyline class=\"frontier\"") && !page.contains("Mean accuracy"));
}

//! `report.html` and `corvid report`.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::browser::Browser;
use crate::support::{Sandbox, from_lines, list, number, to_lines};

/// Would end the data, open a comment, run a script and fetch a picture, if it were taken for HTML.
const MARKUP: &str = "</script><!--<script>document.title='run'</script><img src=x.png> & \"q\"";

/// Grades answers to the first items of a task, of which those that `is_right` picks are right.
pub fn grade(
    sandbox: &Sandbox,
    name: &str,
    items: &str,
    limit: usize,
    is_right: fn(usize) -> bool,
) {
    let export =
        sandbox.corvid(&format!("tasks export {items} --limit {limit}")).succeeded().lines();
    let answers = Vec::from_iter(export.iter().enumerate().map(|(index, item)| {
        let response = if is_right(index) { &item["answer"] } else { &json!(MARKUP) };
        json!({"id": item["id"], "response": response})
    }));
    std::fs::write(sandbox.path("answers.jsonl"), to_lines(&answers)).unwrap();
    let command =
        format!("grade --task {items} --answers answers.jsonl --name {name} --out {name}");
    sandbox.corvid(&command).succeeded();
}

/// Six items of a user's own, with markup wherever there is text.
fn write_own_task(sandbox: &Sandbox) {
    let items = Vec::from_iter((0..6).map(|index| {
        let level = if index < 2 { "<b>bold</b>" } else { "=1+1" };
        json!({
            "id": format!("<i>{index}"),
            "condition": {"<u>level": level, "answer": index % 2},
            "context": format!("{MARKUP}\nitem {index}: "),
            "choices": ["@yes", "-"],
            "answer": "@yes",
        })
    }));
    std::fs::write(sandbox.path("own.jsonl"), to_lines(&items)).unwrap();
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    text.split(start).skip(1).map(|rest| rest.split(end).next().unwrap()).collect()
}

/// What a reader sees of some HTML, with single spaces.
fn words(html: &str) -> String {
    let pieces = html.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text));
    Vec::from_iter(pieces.flat_map(str::split_whitespace)).join(" ")
}

fn boards(page: &str) -> Vec<String> {
    let scores = between(page, "id=\"scores\"", "id=\"charts\"")[0];
    between(scores, "<article ", "</article>").into_iter().map(words).collect()
}

fn panels(page: &str) -> Vec<&str> {
    between(page, "<h4><span>", "</span>")
}

#[track_caller]
pub fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in: {text}");
    }
}

#[test]
fn a_run_writes_its_report_with_the_summarys_scores_and_its_speed() {
    let sandbox = Sandbox::new();
    let tasks = "digit-matrices,verbal-analogies/fresh";
    let printed = sandbox
        .corvid(&format!("run --model tiny --task {tasks} --limit 64 --out a"))
        .succeeded()
        .stdout;
    assert!(printed.ends_with("Report: a/report.html\n"), "{printed}");

    let page = sandbox.read("a/report.html");
    let metric =
        &sandbox.json("a/summary.json")["tasks"]["digit-matrices"]["metrics"]["choice_accuracy"];
    let [value, low, high] = [&metric["value"], &metric["ci95"][0], &metric["ci95"][1]]
        .map(|share| 100.0 * number(share));
    let [matrices, verbal] = &boards(&page)[..] else { panic!("{:?}", boards(&page)) };
    let score = format!("tiny {value:.1}% {low:.1} to {high:.1} 64");
    assert_holds(matrices, &[&score, "people 67.8%", "GPT-3 91.1%", "chance 12.5%"]);
    assert!(verbal.contains("model-written") && !verbal.contains("people"), "{verbal}");
    assert!(!matrices.contains("model-written") && !page.contains("random weights"));

    let speed = between(&printed, "Speed: ", " tokens/s")[0];
    assert_holds(
        &words(&page),
        &[&format!("{speed} tokens computed a second"), "After Webb, Holyoak and Lu"],
    );
    assert_eq!(
        panels(&page)[..2],
        ["Free answer, by problem type", "8-way choice, by problem type"]
    );
    assert_holds(
        &panels(&page).join("\n"),
        &["on three rules", "tiny: 32 subtypes", "by relation"],
    );

    sandbox.corvid("report a --out b/again.html").succeeded();
    assert!(sandbox.read("b/again.html") == page);
}

#[test]
fn the_papers_charts_are_drawn_from_the_answers() {
    let sandbox = Sandbox::new();
    grade(&sandbox, "a", "letter-strings", 280, |_| true);
    grade(&sandbox, "a", "story-analogies", 8, |_| true);
    for task in ["n-back/verbal", "n-back/verbal/noise"] {
        grade(&sandbox, "a", task, 6, |_| true);
    }
    let page = sandbox.read("a/report.html");
    assert_holds(
        &panels(&page).join("\n"),
        &[
            "number of generalizations",
            "One generalization",
            "Real-world",
            "subtypes",
            "near and far",
        ],
    );
    let hit_rates = panels(&page).into_iter().filter(|&title| title == "Hit rate");
    assert_eq!(hit_rates.count(), 3, "one for each task, and one across them");
    assert_holds(
        &panels(&page).join("\n"),
        &["Hit rate\nFalse alarm rate\nAccuracy\nd&#39;\na, 1-back\na, 2-back"],
    );
    let d_prime = between(&page, "aria-label=\"d&#39;\"", "</svg>")[0];
    assert_holds(d_prime, &["a: 4.65", "GPT-3.5: 3.53", "GPT-3.5: 1.01"]);
}

#[test]
fn thematic_runs_get_their_four_charts() {
    let sandbox = Sandbox::new();
    for (seed, model) in [(0, "one"), (1, "other")] {
        sandbox.model(model, seed, json!({"max_position_embeddings": 1024}));
        let run =
            format!("run --model {model} --task thematic/likelihood --limit 12 --out {model}-run");
        sandbox.corvid(&run).succeeded();
    }
    sandbox.corvid("report one-run other-run").succeeded();
    let page = sandbox.read("report.html");
    assert_eq!(panels(&page).len(), 4, "{:?}", panels(&page));
    assert_eq!(between(&page, "class=\"dots", "/>")[0].matches("h0").count(), 12);
    let correlations = between(&page, "aria-label=\"Correlation", "</svg>")[0];
    assert_eq!(correlations.matches(">1.00<").count(), 2, "{correlations}");
    let ranks = Vec::from_iter(
        between(&page, "<tr class=\"run\">", "</tr>")
            .into_iter()
            .map(|row| between(row, "\"value\">", "<")[0].parse::<f64>().unwrap()),
    );
    assert!(ranks[0] < ranks[1], "the lower mean rank leads: {ranks:?}");
}

#[test]
fn a_leaderboard_ranks_only_like_items_and_never_random_weights() {
    let sandbox = Sandbox::new();
    grade(&sandbox, "weak", "digit-matrices", 8, |index| index < 2);
    grade(&sandbox, "strong", "digit-matrices", 8, |index| index < 6);
    grade(&sandbox, "reseeded", "digit-matrices --seed 1", 8, |_| true);
    grade(&sandbox, "shorter", "digit-matrices", 4, |_| true);
    sandbox
        .corvid("run --model tiny --random-weights --task digit-matrices --limit 8 --out random")
        .succeeded();
    sandbox.corvid("report random weak reseeded shorter strong").succeeded();

    let page = sandbox.read("report.html");
    let [together, reseeded, shorter] = &boards(&page)[..] else { panic!("{:?}", boards(&page)) };
    assert_holds(
        together,
        &["n 1 strong 75.0% 40.9 to 92.9 8 2 weak 25.0% 7.1 to 59.1 8 tiny (random weights)"],
    );
    assert_holds(reseeded, &["seed 1", "n reseeded 100.0%"]);
    assert_holds(shorter, &["4 generated items", "n shorter 100.0%"]);
    assert_holds(
        &page,
        &["has random weights, so its scores mean nothing", "ranked together only"],
    );
}

#[test]
fn a_count_has_a_link_only_while_the_folders_give_that_count() {
    let sandbox = Sandbox::empty();
    grade(&sandbox, "base", "digit-matrices", 8, |_| true);
    grade(&sandbox, "small", "digit-matrices", 8, |index| index < 5);
    sandbox.corvid("compare base small --out c").succeeded();
    let link = "data-flip=\"lost by free answer\">";
    assert_eq!(between(&sandbox.read("c/report.html"), link, "<"), ["3"]);
    grade(&sandbox, "base", "digit-matrices", 12, |_| true);
    grade(&sandbox, "small", "digit-matrices", 12, |index| index < 5);
    sandbox.corvid("report c").succeeded();
    assert!(!sandbox.read("c/report.html").contains(link));
}

#[test]
fn a_comparison_folder_gives_its_table_and_its_trade_offs() {
    let sandbox = Sandbox::new();
    grade(&sandbox, "base", "digit-matrices", 8, |index| index < 6);
    grade(&sandbox, "small", "digit-matrices", 8, |index| index < 2);
    let divergence = json!({"kl": 0.0123, "kl_p99": 0.5, "kl_over": "choices", "top_agreement": 0.9, "positions": 8});
    let comparison = json!({
        "format_version": 1,
        "sides": [
            {"label": "m at f32", "run": "../base", "weight_bytes": 400 << 20, "tokens_per_s": 1000, "differences": []},
            {"label": "m at q4_0", "run": sandbox.path("small"), "weight_bytes": 50 << 20, "tokens_per_s": 2500,
             "speed_up": 2.5, "divergence": divergence, "differences": ["the <template>"]},
        ],
        "pairs": [{
            "task": "digit-matrices", "metric": "accuracy", "unit": "share", "base": "m at f32", "other": "m at q4_0",
            "base_value": 0.75, "other_value": 0.25, "n": 8, "clusters": 8, "delta": -0.5, "ci95": [-0.8, -0.1],
            "verdict_interval": [-0.9, -0.05],
            "lost": 4, "gained": 0, "margin": 0.02, "verdict": "worse",
        }],
        "notes": [],
    });
    std::fs::create_dir(sandbox.path("c")).unwrap();
    std::fs::write(sandbox.path("c/comparison.json"), comparison.to_string()).unwrap();
    sandbox.corvid("report c").succeeded();
    let page = sandbox.read("c/report.html");
    let rows = [
        "50 MiB 2,500 ~2.50× 90.0% 0.0123 (choices)",
        "worse −50.0 −90.0 to −5.0 75.0% 25.0% 8 4 0",
    ];
    assert_holds(&words(&page), &rows);
    assert_holds(
        &page,
        &["against speed", "against size", "small: 25% (0% to 65%)", "the &lt;template&gt;"],
    );

    sandbox.edit_json("c/comparison.json", |value| {
        value["sides"][1]["run"] = json!("../base");
        value["sides"][1]["label"] = json!("m at f32, batches of 3");
    });
    sandbox.corvid("report c").succeeded();
    let twins = &boards(&sandbox.read("c/report.html"))[0];
    assert_holds(twins, &["n base 75.0%", "8 base, batches of 3 75.0%"]);

    sandbox.corvid("report base c").refused(&["c is a comparison", "alone"]);
    sandbox.edit_json("c/comparison.json", |value| value["sides"] = json!([]));
    sandbox.corvid("report c").refused(&["comparison.json", "no sides"]);
    sandbox.edit_json("c/comparison.json", |value| *value = json!({"format_version": 2}));
    sandbox.corvid("report c").refused(&["comparison.json", "upgrade"]);
}

#[test]
fn markup_stays_text_and_formulas_stay_inert() {
    let sandbox = Sandbox::new();
    write_own_task(&sandbox);
    sandbox.corvid("run --model tiny --task own.jsonl --out a").succeeded();
    let page = sandbox.read("a/report.html");
    for markup in ["<!--", "<img", "<b>bold", "<i>", "<u>", "<script>document"] {
        assert!(!page.contains(markup), "{markup}");
    }
    assert_holds(&page, &[">&lt;b&gt;bold&lt;/b&gt;</text>", "by &lt;u&gt;level"]);
    let data: Value = serde_json::from_str(between(&page, "id=\"data\">", "</script>")[0]).unwrap();
    let copies = list(&data["texts"]).iter().filter(|text| **text == format!("{MARKUP}\n"));
    assert_eq!(copies.count(), 1, "the line that six prompts share is stored once");

    assert_eq!(
        sandbox.corvid("report a --csv").succeeded().stdout,
        "Report: a/report.html\nTrials: a/trials.csv\n"
    );
    let text = sandbox.read("a/trials.csv");
    assert_eq!(sandbox.corvid("report a --csv -").succeeded().stdout, text);
    let rows = csv::Reader::from_reader(text.as_bytes()).into_deserialize().map(Result::unwrap);
    let rows: Vec<HashMap<String, String>> = rows.collect();
    let trials = from_lines(&sandbox.read("a/trials.jsonl"));
    assert_eq!(rows.len(), 6);
    for (row, trial) in rows.iter().zip(&trials) {
        assert_eq!(trial["id"], row["id"]);
        assert_eq!([&row["answer"], &row["choice1"], &row["choice2"]], ["'@yes", "'@yes", "-"]);
        assert!(["<b>bold</b>", "'=1+1"].contains(&&*row["<u>level"]), "{row:?}");
        assert_eq!(row["condition_answer"], trial["condition"]["answer"].to_string());
        assert_eq!(row["logprob2"].parse(), Ok(number(&trial["choices"][1]["logprob"])));
        assert_eq!(row["choice_correct"], trial["choice_correct"].to_string().to_uppercase());
        assert_eq!(row["chosen"].parse(), Ok(number(&trial["chosen"]) + 1.0));
    }
}

#[test]
fn a_wrong_call_is_refused_and_a_failed_or_unfinished_run_says_so() {
    let sandbox = Sandbox::new();
    sandbox.corvid("run --model tiny --task digit-matrices --limit 2 --out a").succeeded();
    sandbox.corvid("report tiny").refused(&["tiny has no manifest.json"]);
    sandbox.corvid("report a --out tiny").refused(&["cannot write tiny"]);
    sandbox.corvid("report a --csv a/trials.jsonl").refused(&["a/trials.jsonl", "overwritten"]);
    sandbox.corvid("report a --out x --csv x").refused(&["both name x"]);

    sandbox.corvid("run --model tiny --task story-analogies --limit 2 --out b").refused(&["fail"]);
    assert_holds(&sandbox.read("b/report.html"), &["tiny: 2 of 2 had a request fail"]);

    assert!(!sandbox.read("a/report.html").contains("has not finished"));
    sandbox.edit_json("a/manifest.json", |value| value["launches"][0]["seconds"] = Value::Null);
    std::fs::write(sandbox.path("a/trials.jsonl"), "{\"task\":").unwrap();
    sandbox.corvid("report a --csv").succeeded();
    assert_holds(&sandbox.read("a/report.html"), &["has not finished", "No trial has been saved"]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn chromium_filters_trials_and_shows_markup_as_text_with_no_error_or_request() {
    let sandbox = Sandbox::new();
    write_own_task(&sandbox);
    grade(&sandbox, "base", "own.jsonl", 6, |index| index < 4);
    grade(&sandbox, "other", "own.jsonl", 6, |index| index > 2);
    let tasks = "own.jsonl,digit-matrices,n-back/verbal --limit 2 --forced-choice";
    sandbox.model("long", 0, json!({"max_position_embeddings": 8192}));
    sandbox.corvid(&format!("run --model long --task {tasks} --out run")).succeeded();
    sandbox.corvid("report base other run").succeeded();

    let browser = Browser::start(375);
    browser.open(&sandbox.path("report.html"));
    let count = || browser.texts("#count").concat();
    assert_eq!(count(), "1 to 25 of 64 trials");
    browser.click("#next");
    assert_eq!(count(), "26 to 50 of 64 trials");

    browser.choose("@id='run'", "other");
    browser.choose("@id='task'", "own");
    browser.choose("@data-factor='<u>level'", "=1+1");
    assert_eq!(count(), "1 to 4 of 4 trials");
    browser.choose("@data-factor='<u>level'", "all");
    browser.choose("@id='flip'", "gained");
    assert_eq!(count(), "1 to 2 of 2 trials");
    browser.choose("@id='flip'", "lost");
    assert_eq!(count(), "1 to 3 of 3 trials");
    browser.type_into("#search", "ITEM 0");
    assert_eq!(count(), "1 to 1 of 1 trials");

    browser.type_into("#search", "x");
    assert_eq!(count(), "No trial matches");
    // This is WebDriver's code for the backspace key.
    browser.type_into("#search", "\u{e003}");

    browser.click("#list summary");
    let prompt = format!("{MARKUP}\nitem 0: ");
    assert_eq!(browser.texts(".prompt"), [prompt.as_str(); 2]);
    assert_eq!(browser.texts(".reply"), [MARKUP, "@yes"]);
    assert_eq!(browser.texts("#list .key"), ["@yes"; 2]);
    assert!(browser.texts("img, u, svg b").is_empty());
    assert_eq!(browser.evaluate("document.title"), "Leaderboard of 3 runs · Corvid");
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 375);
    assert_eq!(browser.requests(), [format!("file://{}", sandbox.path("report.html").display())]);

    // A turn of n-back is saved without its history, and shown with it.
    browser.open(&sandbox.path("run/report.html"));
    browser.choose("@id='task'", "n-back/verbal");
    browser.choose("@data-factor='n'", "2");
    browser.click("#list details:nth-child(3) summary");
    let trials = from_lines(&sandbox.read("run/trials.jsonl"));
    let turns = Vec::from_iter(trials.iter().filter(|trial| trial["condition"]["n"] == 2).take(3));
    let chat =
        turns.iter().flat_map(|turn| list(&turn["messages"])).map(|message| &message["content"]);
    assert_eq!(json!(browser.texts(".prompt pre")), json!(Vec::from_iter(chat)));
    let logprobs =
        list(&turns[2]["choices"]).iter().map(|own| format!("{:.4}", number(&own["logprob"])));
    assert_eq!(browser.texts(".choices td:nth-child(2)"), Vec::from_iter(logprobs));
    assert_eq!(browser.console(), [] as [Value; 0]);
}

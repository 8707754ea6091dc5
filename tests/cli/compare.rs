use std::fs;

use serde_json::{Value, json};

use crate::support::{Sandbox, folder_from, from_lines, list, number, to_lines};

pub fn compare(sandbox: &Sandbox, arguments: &str) -> Value {
    serde_json::from_str(&sandbox.corvid(&format!("compare --json {arguments}")).succeeded().stdout)
        .unwrap()
}

pub fn pair<'a>(found: &'a Value, metric: &str) -> &'a Value {
    list(&found["pairs"]).iter().find(|pair| pair["metric"] == metric).unwrap()
}

/// A run folder in which the first items of a task are answered rightly, except those `wrong`.
pub fn graded(
    sandbox: &Sandbox,
    name: &str,
    task: &str,
    items: usize,
    wrong: impl Fn(usize) -> bool,
) {
    let export =
        sandbox.corvid(&format!("tasks export {task} --limit {items}")).succeeded().lines();
    let answers = export.iter().enumerate().map(|(index, item)| {
        let other = list(&item["choices"]).iter().find(|choice| **choice != item["answer"]);
        json!({"id": item["id"], "response": "", "choice": if wrong(index) { other.unwrap() } else { &item["answer"] }})
    });
    fs::write(sandbox.path("answers.jsonl"), to_lines(&Vec::from_iter(answers))).unwrap();
    sandbox
        .corvid(&format!("grade --task {task} --answers answers.jsonl --out {name} --name {name}"))
        .succeeded();
}

#[test]
fn precisions_are_paired_item_by_item() {
    let sandbox = Sandbox::new();
    let call = "--model tiny --precision auto,q8_0,q4_0 --limit 64 --out both";
    let found = compare(&sandbox, call);
    let marks = |side: &str| {
        let trials = from_lines(&sandbox.read(&format!("both/tiny-{side}/trials.jsonl")));
        Vec::from_iter(trials.iter().map(|trial| trial["choice_correct"] == true))
    };
    let (base, other) = (marks("f32"), marks("q4_0"));
    let count = |flip| base.iter().zip(&other).filter(|&(&a, &b)| (a, b) == flip).count();
    let (lost, gained, last) = (count((true, false)), count((false, true)), &found["pairs"][3]);
    assert!(lost + gained > 0);
    let told = ["base", "other", "metric", "n", "lost", "gained", "delta", "kl_over"]
        .map(|field| &last[field]);
    let delta = (gained as f64 - lost as f64) / 64.0;
    assert_eq!(
        json!(told),
        json!([
            "tiny at f32",
            "tiny at q4_0",
            "choice_accuracy",
            64,
            lost,
            gained,
            delta,
            "vocabulary"
        ])
    );
    let [fine, coarse] = [1, 2].map(|side| number(&found["sides"][side]["divergence"]["kl"]));
    assert!(0.0 < fine && 10.0 * fine < coarse, "{fine} and {coarse}");

    let mut files = Vec::from_iter(
        fs::read_dir(sandbox.path("both")).unwrap().map(|file| file.unwrap().file_name()),
    );
    files.sort();
    assert_eq!(
        files,
        [".lock", "comparison.json", "report.html", "tiny-f32", "tiny-q4_0", "tiny-q8_0"]
    );
    assert_eq!(compare(&sandbox, call)["pairs"], found["pairs"]);
    assert_eq!(sandbox.json("both/tiny-q4_0/manifest.json")["launches"][1]["tokens_computed"], 0);

    let saved = compare(&sandbox, "both/tiny-f32 both/tiny-q4_0");
    assert_eq!(
        json!([saved["pairs"][1]["ci95"], saved["pairs"][1]["kl_over"]]),
        json!([last["ci95"], "choices"])
    );
    let table = sandbox.corvid(&format!("compare {call}")).succeeded().stdout;
    assert!(table.contains("\n  q4_0 "), "{table}");
    let advice = "q4_0 on digit-matrices, free answer: A sample of about";
    assert!(sandbox.read("both/report.html").contains(advice));
}

#[test]
fn a_run_against_its_twin_shows_no_flips() {
    let sandbox = Sandbox::new();
    sandbox.model("long", 0, json!({"max_position_embeddings": 8192}));
    let tasks = "--task digit-matrices,n-back/verbal,thematic/likelihood --forced-choice --limit 3";
    let found = compare(
        &sandbox,
        &format!("--model long --precision auto,f32 --noise-floor --batch-tokens 512 {tasks}"),
    );
    assert_eq!(found["sides"][2]["label"], "long at f32, batches of 170");
    let metrics = Vec::from_iter(list(&found["pairs"]).iter().map(|pair| &pair["metric"]));
    assert_eq!(metrics, ["accuracy", "choice_accuracy", "d_prime", "auc", "mean_rank"].repeat(2));
    for pair in list(&found["pairs"]) {
        let told = ["n", "lost", "gained", "kl", "kl_over", "verdict"].map(|field| &pair[field]);
        assert_eq!(json!(told), json!([3, 0, 0, 0.0, "vocabulary", "same"]), "{pair}");
    }
}

#[test]
fn saved_runs_get_a_verdict_in_words() {
    let sandbox = Sandbox::new();
    graded(&sandbox, "base", "digit-matrices", 400, |index| index < 10);
    graded(&sandbox, "close", "digit-matrices", 400, |index| (1..11).contains(&index));
    graded(&sandbox, "poor", "digit-matrices", 300, |index| (5..65).contains(&index));
    let verdict = |runs: &str| pair(&compare(&sandbox, runs), "choice_accuracy")["verdict"].clone();
    assert_eq!(
        ["base close", "base close --margin 0.1", "base poor", "poor base"].map(verdict),
        ["same", "inconclusive", "worse", "better"]
    );
    let found = compare(&sandbox, "base poor");
    assert_eq!(
        ["n", "lost", "gained"].map(|field| &pair(&found, "choice_accuracy")[field]),
        [300, 55, 5]
    );
    assert!(found["notes"].to_string().contains("100 items of digit-matrices are left out"));
}

#[test]
fn the_four_items_of_a_story_set_count_as_one_cluster() {
    let sandbox = Sandbox::new();
    graded(&sandbox, "base", "story-analogies", 72, |_| false);
    let export = sandbox.corvid("tasks export story-analogies").succeeded().lines();
    graded(&sandbox, "other", "story-analogies", 72, |index| {
        number(&export[index]["condition"]["set"]) <= 2.0
    });
    let found = compare(&sandbox, "base other");
    let told = ["clusters", "lost", "verdict"].map(|field| &pair(&found, "choice_accuracy")[field]);
    assert_eq!(json!(told), json!([18, 8, "inconclusive"]));
}

#[test]
fn more_items_are_drawn_until_it_is_decided_or_the_budget_ends() {
    let sandbox = Sandbox::new();
    let call =
        "--model tiny --precision f32,f16 --limit 16 --until-decided --margin 10 --out looks";
    let settled = compare(&sandbox, call);
    assert!(
        list(&settled["pairs"]).iter().all(|pair| pair["verdict"] == "same" && pair["n"] == 128),
        "{settled}"
    );
    let cut_short = compare(&sandbox, &format!("{call} --budget 40"));
    assert!(
        list(&cut_short["pairs"])
            .iter()
            .all(|pair| pair["verdict"] == "inconclusive" && pair["n"] == 40)
    );
}

#[test]
fn what_differs_besides_the_weights_is_named() {
    let sandbox = Sandbox::new();
    sandbox.model("retrained", 1, json!({}));
    sandbox.model("altered", 0, json!({"rope_theta": 5e5}));
    sandbox.edit_json("altered/tokenizer_config.json", |config| {
        config["chat_template"] = "{{ messages[-1].content }}".into();
    });
    sandbox.edit_json("altered/tokenizer.json", |file| file["post_processor"] = json!(null));
    let outcome = sandbox
        .corvid("compare --json --model tiny --model retrained --model altered --limit 2")
        .succeeded();
    let first = outcome.stderr.lines().find(|line| !line.starts_with("note:")).unwrap();
    assert!(first.starts_with("warning: altered differs"), "{}", outcome.stderr);
    let sides = &serde_json::from_str::<Value>(&outcome.stdout).unwrap()["sides"];
    assert_eq!(
        json!([sides[1]["differences"], sides[1]["divergence"]["kl_over"]]),
        json!([[], "vocabulary"])
    );
    assert_eq!(sides[2]["differences"], json!(["token ids", "chat template", "rotary settings"]));
    assert_eq!(sides[2]["divergence"]["kl_over"], "choices");
}

#[test]
fn the_page_keeps_the_folders_above_a_model_to_itself() {
    let sandbox = Sandbox::new();
    sandbox.model("private/altered", 0, json!({"rope_theta": 5e5}));
    compare(&sandbox, "--model tiny --model private/altered --limit 2 --out both");
    let page = sandbox.read("both/report.html");
    assert!(page.contains("altered differs from the base") && !page.contains("private/"));
}

#[test]
fn what_cannot_be_compared_is_refused() {
    let sandbox = Sandbox::new();
    for seed in 0..2 {
        sandbox
            .corvid(&format!(
                "run --model tiny --task digit-matrices --limit 2 --seed {seed} --out run{seed}"
            ))
            .succeeded();
    }
    sandbox.corvid("compare run0 run1").refused(&["seed 1, not 0", "--seed"]);
    sandbox.corvid("compare run0").refused(&["two or more"]);
    sandbox.corvid("compare run0 tiny").refused(&["tiny has no manifest.json"]);
    sandbox.corvid("compare run0 run0 --out run1").refused(&["holds a run"]);
    for option in
        ["--model tiny", "--device cpu", "--threads 1", "--kl-tokens 9", "--chat", "--n 2"]
    {
        let name = option.split(' ').next().unwrap();
        sandbox.corvid(&format!("compare run0 run0 {option}")).refused(&[name, "cannot be used"]);
    }
    sandbox.corvid("compare --model tiny").refused(&["two sides"]);
    sandbox.corvid("compare --model tiny --model absent/").refused(&["absent"]);
    fs::write(sandbox.path("empty.txt"), "").unwrap();
    sandbox
        .corvid("compare --model tiny --precision f32,f16 --text empty.txt")
        .refused(&["empty.txt", "longer text"]);
    if cfg!(unix) {
        sandbox
            .feed("compare --model tiny --precision f32,f16 --text /dev/stdin", "a text in a pipe")
            .refused(&["no plain file"]);
    }
    assert!(!sandbox.path("runs").exists());
    sandbox
        .corvid("compare --model tiny --precision f32,f16 --task thematic --limit 1")
        .refused(&["nothing is left", "beyond the model's context"]);
}

#[test]
#[ignore = "needs CORVID_REFERENCE, and downloads two models"]
fn kl_and_perplexity_match_transformers() {
    let (sandbox, path) = (Sandbox::new(), folder_from("CORVID_REFERENCE").join("divergence.json"));
    let case: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    fs::write(sandbox.path("items.jsonl"), to_lines(list(&case["items"]))).unwrap();
    fs::write(sandbox.path("text.txt"), case["text"].as_str().unwrap()).unwrap();
    let [base, other] = [0, 1].map(|side| case["models"][side].as_str().unwrap());
    let sides = &compare(
        &sandbox,
        &format!(
            "--model {base} --model {other} --precision f32 --task items.jsonl --text text.txt --text-window {}",
            case["window"]
        ),
    )["sides"];

    let mut figures = Vec::from_iter([0, 1].map(|side| {
        ("perplexity", &sides[side]["text"]["perplexity"], &case["perplexities"][side])
    }));
    for name in ["kl", "kl_p99", "top_agreement", "positions"] {
        figures.push((name, &sides[1]["divergence"][name], &case["on_items"][name]));
        figures.push((name, &sides[1]["text"]["divergence"][name], &case["on_text"][name]));
    }
    for (name, ours, theirs) in figures {
        println!("{name}: {ours}, and with transformers {theirs}");
        assert!((number(ours) / number(theirs) - 1.0).abs() < 1e-3);
    }
}

#[cfg(unix)]
mod interrupted {
    use std::time::Duration;

    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::mishap::{SIGNALS, contents, files_under, signal_when, with_room_for};

    const CALL: &str = "compare --json --model tiny --precision f32,q4_0 --threads 1 --limit 8 \
        --timing-rounds 1 --until-decided --budget 16 --text text.txt --text-window 32 --kl-tokens 200 --out";

    fn sandbox_with_text(lines: usize) -> Sandbox {
        let sandbox = Sandbox::new();
        let text = String::from_iter((0..lines).map(|line| format!("the line {}\n", line * line)));
        fs::write(sandbox.path("text.txt"), text).unwrap();
        sandbox
    }

    /// All but the speed and the memory.
    fn results(sandbox: &Sandbox, folder: &str) -> Value {
        let found = sandbox.json(&format!("{folder}/comparison.json"));
        let sides = list(&found["sides"]).iter().map(|side| {
            let trials =
                sandbox.read(&format!("{folder}/{}/trials.jsonl", side["run"].as_str().unwrap()));
            json!([side["label"], side["divergence"], side["text"], trials])
        });
        let root = sandbox.path(folder);
        let mut files = files_under(&root);
        files.sort();
        let files = files.iter().map(|file| file.strip_prefix(&root).unwrap());
        json!([found["pairs"], found["notes"], Vec::from_iter(sides), Vec::from_iter(files)])
    }

    fn count(sandbox: &Sandbox, folder: &str, extension: &str) -> usize {
        let files = files_under(&sandbox.path(folder).join(".states"));
        files.iter().filter(|file| file.extension().is_some_and(|own| own == extension)).count()
    }

    #[test]
    fn signals_and_full_disks_change_no_result() {
        let (sandbox, mut random) =
            (sandbox_with_text(100), rand_chacha::ChaCha8Rng::seed_from_u64(0));
        sandbox.corvid(&format!("{CALL} whole")).succeeded();
        let rounds = std::env::var("CORVID_KILLS").map_or(8, |count| count.parse().unwrap());
        let mut stopped = 0;
        for (round, signal) in
            SIGNALS.map(Some).into_iter().chain([None]).cycle().take(rounds).enumerate()
        {
            let (folder, call) = (format!("cut{round}"), format!("{CALL} cut{round}"));
            let cut = if let Some(signal) = signal {
                let (files, delay) = (random.random_range(1..=17), random.random_range(0..20));
                let is_due = || files_under(&sandbox.path(&folder)).len() >= files;
                signal_when(&sandbox, &call, (signal, Duration::from_millis(delay)), is_due)
            } else {
                let cut = with_room_for(&sandbox, 1 << random.random_range(0..7), &call);
                assert!(
                    cut.code == Some(1) && cut.stderr.contains("free some space"),
                    "{}",
                    cut.stderr
                );
                cut
            };
            stopped += usize::from(cut.code != Some(0));
            let cached = count(&sandbox, &folder, "f32");
            let said = sandbox.corvid(&call).succeeded().stderr;
            assert!(cached == 0 || said.contains("kept the scores"), "{said}");
            assert!(
                results(&sandbox, &folder) == results(&sandbox, "whole"),
                "round {round}: {said}"
            );
        }
        println!("{stopped} of {rounds} were cut short");
        assert!(stopped > rounds / 4, "no signal came in time");
    }

    #[test]
    fn a_long_text_goes_on_where_it_stopped() {
        let sandbox = sandbox_with_text(3000);
        sandbox.corvid(&format!("{CALL} whole")).succeeded();
        let call = format!("{CALL} cut");
        signal_when(&sandbox, &call, ("KILL", Duration::ZERO), || {
            count(&sandbox, "cut", "json") > 0
        });
        let said = sandbox.corvid(&call).succeeded().stderr;
        assert!(said.contains("of the text's"), "{said}");
        assert!(results(&sandbox, "cut") == results(&sandbox, "whole"));
    }

    #[test]
    fn cached_states_serve_the_same_question_and_no_other() {
        let sandbox = sandbox_with_text(100);
        let finish_after_a_failure = |folder: &str, change: &dyn Fn() -> String| {
            // A folder in its place makes the last step fail.
            let obstacle = sandbox.path(&format!("{folder}/comparison.json"));
            fs::create_dir_all(&obstacle).unwrap();
            assert_eq!(sandbox.corvid(&format!("{CALL} {folder}")).code, Some(1));
            fs::remove_dir(obstacle).unwrap();
            let call = change();
            let said = sandbox.corvid(&format!("{call} {folder}")).succeeded().stderr;
            sandbox.corvid(&format!("{call} whole-{folder}")).succeeded();
            assert!(results(&sandbox, folder) == results(&sandbox, &format!("whole-{folder}")));
            ["kept the scores", "of the text's"].map(|words| said.matches(words).count())
        };
        assert_eq!(finish_after_a_failure("same", &|| CALL.into()), [2, 2]);
        assert_eq!(
            finish_after_a_failure("fewer", &|| CALL.replace("tokens 200", "tokens 40")),
            [0, 0]
        );
        let other_text = || {
            fs::write(sandbox.path("text.txt"), "another text. ".repeat(40)).unwrap();
            CALL.into()
        };
        assert_eq!(finish_after_a_failure("rewritten", &other_text), [2, 0]);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_worker_gets_paths_that_are_not_utf8() {
        use std::ffi::OsStr;
        use std::os::unix::ffi::OsStrExt;

        let sandbox = sandbox_with_text(20);
        let [text, out] = [&b"caf\xe9.txt"[..], b"caf\xe9"].map(OsStr::from_bytes);
        fs::rename(sandbox.path("text.txt"), sandbox.path("").join(text)).unwrap();
        let mut command = sandbox.command("compare --model tiny --precision f32,f16 --limit 2");
        let outcome =
            crate::support::finish(command.arg("--text").arg(text).arg("--out").arg(out), &[]);
        assert!(outcome.succeeded().stdout.contains("perplexity"));
    }

    #[test]
    fn a_worker_ends_with_its_command() {
        let sandbox = Sandbox::new();
        let call = "compare --model tiny --precision f32,f16 --threads 1 --out long --limit";
        let is_at_work = || {
            let trials = fs::metadata(sandbox.path("long/tiny-f32/trials.jsonl"));
            let has_begun = trials.is_ok_and(|file| file.len() > 0);
            if has_begun {
                sandbox.corvid(&format!("{call} 2")).refused(&["another run"]);
            }
            has_begun
        };
        let cut =
            signal_when(&sandbox, &format!("{call} 20000"), ("KILL", Duration::ZERO), is_at_work);
        assert!(cut.code.is_none() && !sandbox.path("long/tiny-f32/summary.json").exists());
        assert!(sandbox.corvid(&format!("{call} 2")).succeeded().stderr.contains("kept"));
    }

    #[test]
    fn other_settings_are_refused_before_any_side_is_touched() {
        let sandbox = Sandbox::new();
        sandbox.model("second", 1, json!({}));
        let call = "compare --model tiny --model second --out both --limit";
        sandbox.corvid(&format!("{call} 2")).succeeded();
        let before = contents(&sandbox.path("both"));
        let refused = |options: &str, words: &str| {
            sandbox.corvid(&format!("{call} 4 {options}")).refused(&[words, "--out"]);
            assert!(contents(&sandbox.path("both")) == before, "{options}");
        };
        // The first side of each has no folder yet, or an unchanged one.
        refused("--precision f16,f32 --seed 1", "seed 0, not 1");
        refused("--precision f16,f32 --chat", "options");
        refused("--precision f16,f32 --chat-template vicuna", "chat template");
        sandbox.model("second", 2, json!({}));
        refused("", "weights");
    }
}

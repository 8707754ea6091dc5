use serde_json::json;

use crate::support::{Sandbox, from_lines, to_lines};

#[test]
fn an_export_runs_back_in_with_the_same_replies_and_choices() {
    let sandbox = Sandbox::new();
    for (task, file) in
        [("digit-matrices", "digit-matrices"), ("digit-matrices/symbols --chat", "mine")]
    {
        let export = sandbox.corvid(&format!("tasks export {task} --limit 40")).succeeded().stdout;
        std::fs::write(sandbox.path(&format!("{file}.jsonl")), export).unwrap();
        sandbox
            .corvid(&format!("run --model tiny --task {task} --limit 40 --out {file}-a"))
            .succeeded();
        sandbox.corvid(&format!("run --model tiny --task {file}.jsonl --out {file}-b")).succeeded();
        let [first, second] = ["a", "b"].map(|run| {
            let trials = from_lines(&sandbox.read(&format!("{file}-{run}/trials.jsonl")));
            let kept = ["id", "condition", "response", "choices", "chosen", "choice_correct"];
            Vec::from_iter(trials.iter().map(|trial| kept.map(|field| trial[field].clone())))
        });
        assert_eq!((first.len(), &first), (40, &second));
        assert_eq!(
            sandbox.json(&format!("{file}-b/summary.json"))["tasks"][file]["source"],
            "supplied"
        );
    }
}

#[test]
fn a_table_runs_with_its_extra_columns_as_conditions() {
    let sandbox = Sandbox::new();
    let table = "context,answer,choice1,choice2,level\n1 + 1 =,2,2,3,\u{1b}[2Jeasy\n9 x 9 =,81,18,81,hard\n";
    std::fs::write(sandbox.path("sums.csv"), table).unwrap();
    let printed = sandbox.corvid("run --model tiny --task sums.csv --out a").succeeded().stdout;
    assert!(printed.contains("chance 50.0%") && !printed.contains('\u{1b}'), "{printed}");
    assert_eq!(
        sandbox.json("a/summary.json")["tasks"]["sums"]["by"]["level"]["hard"]["choice_accuracy"]["n"],
        1
    );

    std::fs::write(sandbox.path("sums.csv"), table.replace(',', ";")).unwrap();
    assert!(
        sandbox
            .corvid("run --model tiny --task sums.csv --out a")
            .succeeded()
            .stderr
            .contains("kept 2")
    );
    std::fs::write(sandbox.path("sums.csv"), table.replace("18", "19")).unwrap();
    sandbox
        .corvid("run --model tiny --task sums.csv --out a")
        .refused(&["sums from materials that hash"]);
    sandbox.corvid("run --model tiny --task missing.csv").refused(&["cannot read missing.csv"]);
}

#[test]
fn a_doubt_about_a_file_is_said_once_and_a_flag_that_cannot_act_is_refused() {
    let sandbox = Sandbox::new();
    let item =
        |context| json!({"context": context, "choices": ["milk", "honey"], "answer": "honey"});
    std::fs::write(
        sandbox.path("glued.json"),
        json!([item("Bees make"), item("It is")]).to_string(),
    )
    .unwrap();
    let notices = sandbox.corvid("run --model tiny --task glued.json --out a").succeeded().stderr;
    assert_eq!(
        notices.matches("item 1 of glued.json, and 1 more: no space").count(),
        1,
        "{notices}"
    );
    for flag in ["--materials glued.json", "--source published"] {
        sandbox.corvid(&format!("tasks export glued.json {flag}")).refused(&["leave out"]);
    }
}

#[test]
fn an_option_that_no_chosen_task_uses_is_refused_or_noted() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("t.csv"), "context,answer\nBees make,honey").unwrap();
    std::fs::write(sandbox.path("a.jsonl"), r#"{"id": 1, "response": "honey"}"#).unwrap();
    for flag in ["--materials t.csv", "--source bundled", "--n 2", "--forced-choice"] {
        let name = flag.split(' ').next().unwrap();
        for command in ["run --model tiny", "grade --answers a.jsonl"] {
            sandbox.corvid(&format!("{command} --task t.csv --out a {flag}")).refused(&[name]);
        }
    }
    sandbox.corvid("tasks export digit-matrices --materials t.csv").refused(&["--materials"]);
    for (call, words) in [
        ("tasks export t.csv --seed 3", "--seed changes neither"),
        ("tasks export n-back/verbal --limit 1 --chat", "--chat changes nothing"),
        ("tasks export all --limit 1 --source bundled", "left out: digit-matrices"),
        ("bench --model tiny --limit 0 --prompt 4 --generate 2 --repeats 1 --chat", "do nothing"),
    ] {
        let notices = sandbox.corvid(call).succeeded().stderr;
        assert!(notices.contains(words), "{notices}");
    }
    assert_eq!(sandbox.corvid("tasks export t.csv --chat").succeeded().stderr, "");
}

#[test]
fn letters_that_point_into_other_columns_are_read_as_choices() {
    let sandbox = Sandbox::new();
    let run = |name: &str, table: &str| {
        std::fs::write(sandbox.path("t.csv"), table).unwrap();
        sandbox.corvid(&format!("run --model tiny --task t.csv --out {name}")).succeeded();
        sandbox.json(&format!("{name}/trials.jsonl"))
    };
    let lettered = run("a", "question,A,B,C,answer\nBees make,milk,wool,honey,C");
    let plain = run(
        "b",
        "context,choice1,choice2,choice3,answer,max_tokens\nBees make,milk,wool,honey,honey,0",
    );
    assert_eq!(lettered, plain);
    assert!(sandbox.read("a/manifest.json").contains("each answer is a letter"));
}

#[test]
fn what_a_file_of_materials_holds_besides_is_named() {
    let sandbox = Sandbox::empty();
    let stories = "Base,Literally similar story,Mere-Appearance Match,True Analogy Story,\
                   False Analogy Story\na,b,c,d,e\nA.,B.,C.,D.,E.";
    let theme = json!([{"examples": [1, 2, 3], "anti_examples": [4, 5, 6], "answer": 7,
        "distractors": [8, 9, 10, 11, 12, 13, 14], "ID": "small"}]);
    for (task, text, words) in [
        ("verbal-analogies", "A,B,C,D,D',D2,Distnce\na,b,c,d,e,f,near", "reads 'D2', 'Distnce'"),
        ("story-analogies", stories, "row 2 of items: it is taken for labels"),
        ("story-analogies", &stories.replace(",C.", ", C."), "row 3 of items: a story starts"),
        (
            "verbal-analogies",
            "Relation,A,B,C,D,D'\nx,a,b,c,d,e\nx.,f,g,h,i,j",
            "spell each one way",
        ),
        ("thematic", &theme.to_string(), "nothing reads 'ID'"),
    ] {
        std::fs::write(sandbox.path("items"), text).unwrap();
        let notices =
            sandbox.corvid(&format!("tasks export {task} --materials items")).succeeded().stderr;
        assert!(notices.contains(words), "{notices}");
    }
}

#[test]
#[ignore = "needs SmolLM2-135M from the hub"]
fn the_fix_that_a_notice_names_gives_the_right_score() {
    let sandbox = Sandbox::empty();
    let items = [
        ("The capital of France is", ["Paris", "Lyon", "Nice"]),
        ("The opposite of hot is", ["cold", "red", "tall"]),
        ("Bees make", ["honey", "milk", "wool"]),
        ("A week has seven", ["days", "legs", "moons"]),
        ("The sun rises in the", ["east", "re", "me"]),
        ("A cat is a kind of", ["animal", "ten", "fice"]),
    ];
    for (name, space, right) in [("glued", "", 4), ("spaced", " ", 6)] {
        let lines = items.map(|(context, choices)| {
            let choices = choices.map(|choice| format!("{space}{choice}"));
            json!({"context": context, "answer": choices[0], "choices": choices, "max_tokens": 0})
        });
        std::fs::write(sandbox.path(&format!("{name}.jsonl")), to_lines(&lines)).unwrap();
        let model = "--model HuggingFaceTB/SmolLM2-135M --precision f32";
        let run = sandbox.corvid(&format!("run {model} --task {name}.jsonl --out {name}"));
        assert_eq!(run.succeeded().stderr.contains("no space"), space.is_empty());
        let summary = sandbox.json(&format!("{name}/summary.json"));
        assert_eq!(summary["tasks"][name]["metrics"]["choice_accuracy"]["correct"], right);
    }
}

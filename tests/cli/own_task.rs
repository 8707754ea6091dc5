use crate::support::{Sandbox, from_lines};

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

mod ambiguity;

use serde_json::json;

use super::*;
use crate::testing::{self, play, say};
use crate::{Generation, Options, Reply, TaskSummary};

fn summed_up(task: &OwnTask, trials: &[Trial]) -> TaskSummary {
    let input = AnalysisInput { source: Source::Supplied, trials, run: &Default::default() };
    TaskSummary::new(task, &Options::default(), &input)
}

fn read(file: &str, text: &str) -> Result<Vec<Item>> {
    OwnTask::new("mine", file, text.as_bytes()).map(|task| task.items.to_vec())
}

#[test]
fn every_format_gives_the_same_items() {
    let json = read(
        "t.jsonl",
        r#"{"context": "2 + 2 =", "choices": [" 3", " 4"], "answer": " 4", "topic": "sums", "scoring": "mean"}

           {"Context": "Größe, \"big\"", "answer": 1.5, "condition": {"topic": "words"}, "max_tokens": 8.0, "stop": "."}"#,
    );
    let csv = "My items\n\nContext;Choice 2;Choice 1;Answer;Topic;scoring;Max tokens;stop\n\
               2 + 2 = ; 4;3;4;sums;Mean\n;;;\n\"Größe, \"\"big\"\"\";;;1.5;words;;8;.\n";
    let json = json.unwrap();
    assert_eq!(
        (json[0].max_tokens, &json[0].stop[..], json[1].id.as_str()),
        (64, &["\n".into()][..], "2")
    );
    assert_eq!(read("t.csv", csv).unwrap(), json);
    assert_eq!(read("t.tsv", &csv.replace(';', "\t")).unwrap(), json);
    // The sample has the same two items, as openpyxl writes them, with numbers as numbers and a
    // first sheet of notes.
    assert_eq!(
        *OwnTask::new("mine", "t.xlsx", include_bytes!("../sample.xlsx")).unwrap().items,
        json
    );
}

#[test]
fn a_fault_names_its_row_its_cause_and_its_fix() {
    for (file, text, words) in [
        (
            "t.csv",
            "context,answer,choice1,choice2\na,x,x,y\nb,B,x,y",
            "row 3 of t.csv: the answer 'B' is none",
        ),
        ("t.csv", "context,answer\n,x", "row 2 of t.csv: it has no context"),
        ("t.csv", "context,answer,choice1\na,x,x", "row 2 of t.csv: it has one choice"),
        ("t.csv", "context,answer,Choise 1\na,x,x", "'Choise 1' looks like a choice"),
        ("t.csv", "context,answer,max_tokens\na,x,lots", "row 2 of t.csv: 'max_tokens' is 'lots'"),
        ("t.csv", "id,context,answer\n1,a,x\n1,b,y", "row 3 of t.csv: the id '1' is used twice"),
        ("t.jsonl", "\n{\"context\": \"a\"}", "line 2 of t.jsonl: it has no answer"),
        (
            "t.jsonl",
            r#"{"context": "a", "answer": "x", "choises": ["x", "y"]}"#,
            "looks like a choice",
        ),
        (
            "t.jsonl",
            r#"{"context": "a", "answer": 7, "choices": ["x", "y"]}"#,
            "none of its choices",
        ),
        ("t.jsonl", "[[]]", "item 1 of t.jsonl: it is not a JSON object"),
        ("t.jsonl", "", "holds no items"),
    ] {
        let error = read(file, text).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn free_answers_are_compared_after_trimming() {
    let item =
        read("t.jsonl", r#"{"context": "[", "answer": "7 2]", "stop": ["]"]}"#).unwrap().remove(0);
    for (reply, right) in [(" 7 2 ] [", true), ("7 2", true), ("72]", false), ("]", false)] {
        let trials = play(&mut question(item.clone(), None), |request| say(request, reply));
        assert_eq!(trials[0].correct, Some(right), "{reply}");
    }
}

#[test]
fn a_limit_is_spread_over_the_conditions() {
    let task =
        OwnTask::new("mine", "t.csv", b"context,answer,kind\na,1,x\nb,1,x\nc,1,x\nd,1,y").unwrap();
    assert_eq!(
        Vec::from_iter(testing::items(&task, 0, 3).into_iter().map(|item| item.id)),
        ["1", "4", "2"]
    );
}

#[test]
fn a_column_that_is_unique_to_each_row_is_a_label() {
    let rows = (0..500).map(|row| format!("q{row},a,s{},t{},note {row}\n", row / 100, row / 10));
    let table = format!("context,answer,subject,topic,note\n{}", String::from_iter(rows));
    let task = OwnTask::new("mine", "t.csv", table.as_bytes()).unwrap();
    let episodes = task.questions().all.take(50);
    let trials = episodes.flat_map(|mut own| play(&mut *own, |request| say(request, "a")));
    let trials = Vec::from_iter(trials);
    // A saved run has only the record.
    let summary = summed_up(&OwnTask::from(task.record.clone()), &trials);
    let sizes = |factor| Vec::from_iter(summary.levels(factor).iter().map(|(_, own)| own.0[0].1.n));
    assert_eq!(
        [sizes("subject"), sizes("topic"), sizes("note")],
        [vec![10; 5], vec![1; 50], vec![]]
    );
    assert_eq!(trials[0].condition["note"], "note 0");
    assert_eq!(task.info().version, 2, "the order has changed");
    assert!(task.notices(false).concat().contains("'note' only labels"));
}

#[test]
fn a_label_is_one_inside_a_declared_condition_too() {
    let line = |row: usize| {
        let condition = json!({"subject": row / 100, "note": row});
        json!({"task": "mine", "id": row, "condition": condition, "context": row, "answer": "a"})
    };
    let text = serde_json::Value::from_iter((0..500).map(line)).to_string();
    let first = testing::items(&OwnTask::new("mine", "t.json", text.as_bytes()).unwrap(), 0, 50);
    for subject in 0..5 {
        assert_eq!(first.iter().filter(|item| item.condition["subject"] == subject).count(), 10);
    }
}

#[test]
fn a_small_limit_reaches_every_level_of_crossed_conditions() {
    let rows = (0..64).map(|row| format!("q{row},a,{},{}\n", row / 16, row / 4 % 4));
    let table = format!("context,answer,first,second\n{}", String::from_iter(rows));
    let first = testing::items(&OwnTask::new("mine", "t.csv", table.as_bytes()).unwrap(), 0, 4);
    for factor in ["first", "second"] {
        assert_eq!(
            HashSet::<_>::from_iter(first.iter().map(|own| &own.condition[factor])).len(),
            4
        );
    }
}

#[test]
fn any_of_several_answers_is_right() {
    let item = json!({"context": "It is", "answer": ["paris", "Paris", "Lutetia"], "choices": [" Lyon", " Paris", " Lutetia"]});
    let items = read("t.json", &format!("{:#}", json!([item]))).unwrap();
    let table = "context,answer,alias1,alias2,choice1,choice2,choice3\nIt is,Paris,paris,Lutetia,Lyon,Paris,Lutetia";
    assert_eq!(read("t.csv", table).unwrap(), items);
    assert_eq!(read("t.jsonl", &json!(items[0]).to_string()).unwrap(), items);
    for (reply, free, chosen) in [
        (" Paris", true, true),
        (" Lutetia", true, true),
        ("paris", true, false),
        (" Lyon", false, false),
    ] {
        let trials = play(&mut question(items[0].clone(), None), |request| say(request, reply));
        assert_eq!(
            (trials[0].correct, trials[0].choice_correct),
            (Some(free), Some(chosen)),
            "{reply}"
        );
    }
    assert_eq!(record("t", &items, 1, Vec::new()).unwrap().chance, Some(2.0 / 3.0));
}

#[test]
fn a_big_bench_task_is_read_with_its_own_prefixes() {
    let task = json!({"name": "toy", "task_prefix": "Finish it.\n", "examples": [
        {"input": "Bees make", "target_scores": {"wool": 0, "honey": 1}},
        {"input": "Cows give", "target": ["milk", "cream"]},
    ]});
    let lines = r#"{"context": "Finish it.\nBees make", "choices": [" wool", " honey"], "answer": " honey", "max_tokens": 0}
        {"context": "Finish it.\nCows give", "answer": ["milk", "cream"]}"#;
    let task = OwnTask::new("mine", "t.json", format!("{task:#}").as_bytes()).unwrap();
    assert_eq!(*task.items, read("t.jsonl", lines).unwrap());
    assert!(task.notices(false).concat().contains("read as a BIG-bench task"));
}

#[test]
fn a_programs_items_equal_those_of_a_file_and_get_its_checks() {
    use super::{ItemDraft, OwnTask};
    use crate::{Context, Message};

    let lines = r#"{"context": "1 +", "answer": "2", "choices": [" 2", " 3"], "size": "small"}
        {"messages": [{"role": "user", "content": "Hi"}], "answer": "a", "stop": [], "max_tokens": 3}"#;
    let text = ItemDraft {
        context: Context::Text("1 +".into()),
        answer: "2".into(),
        choices: vec![" 2".into(), " 3".into()],
        stop: None,
        max_tokens: None,
        condition: [("size".into(), "small".into())].into(),
    };
    let chat = ItemDraft {
        context: Context::Chat(vec![Message::user("Hi")]),
        answer: "a".into(),
        choices: Vec::new(),
        stop: Some(Vec::new()),
        max_tokens: Some(3),
        condition: Default::default(),
    };
    let typed = OwnTask::from_items("t", vec![text.clone(), chat.clone()], None).unwrap();
    let read = OwnTask::new("t", "t.jsonl", lines.as_bytes()).unwrap();
    assert_eq!((typed.items, typed.record), (read.items, read.record));

    for (answer, cause) in [("4".into(), "none of its choices"), ("4".repeat(5 << 20), "4 MiB")] {
        let drafts = vec![chat.clone(), ItemDraft { answer, ..text.clone() }];
        let message = OwnTask::from_items("t", drafts, None).err().unwrap().to_string();
        assert!(message.starts_with("item 2 of t: ") && message.contains(cause), "{message}");
    }
}

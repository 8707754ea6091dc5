use crate::support::{Sandbox, list};

#[test]
fn the_list_names_each_task() {
    let sandbox = Sandbox::new();
    assert!(sandbox.corvid("tasks").succeeded().stdout.contains("digit-matrices"));
    let listed: serde_json::Value =
        serde_json::from_str(&sandbox.corvid("tasks --json").succeeded().stdout).unwrap();
    assert_eq!(listed[0]["name"], "digit-matrices");
}

#[test]
fn a_larger_limit_contains_a_smaller() {
    let sandbox = Sandbox::new();
    let export = |options: &str| {
        sandbox.corvid(&format!("tasks export digit-matrices {options}")).succeeded().lines()
    };
    let (few, usual, many) = (export("--limit 7"), export(""), export("--limit 2000"));
    assert_eq!([few.len(), usual.len(), many.len()], [7, 1216, 2000]);
    assert!(usual.starts_with(&few) && many.starts_with(&usual));
    assert!(many.iter().all(|item| list(&item["choices"]).contains(&item["answer"])));
    assert_ne!(export("--limit 7 --seed 1"), few);
}

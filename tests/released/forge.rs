//! A released forge folder resumes, and its items run.

use crate::fields::{assert_fields_kept, parse};
use crate::release::{Release, Written};

#[test]
fn a_forge_asks_only_for_the_replies_that_it_lacks() {
    for release in Release::all() {
        for written in &release.index.forges {
            let Written { command, folder } = written;
            let today = release.written_today(written);
            let read = |copy: &Release, name: &str| copy.read(&format!("{folder}/{name}"));
            for name in ["forge.json", "replies.jsonl", "items.jsonl", "dropped.json"] {
                let [old, new] = [&release, &today].map(|copy| parse(name, &read(copy, name)));
                assert_fields_kept(name, &old, &new);
            }
            let [old, new] = [&release, &today].map(|copy| {
                copy.json(&format!("{folder}/forge.json"))["settings"]["version"].take()
            });
            if new.as_u64() > old.as_u64() {
                release.assert_refused_untouched(written);
                continue;
            }

            let (items, replies) = (read(&release, "items.jsonl"), read(&release, "replies.jsonl"));
            let replies = Vec::from_iter(replies.split_inclusive('\n'));
            for lacking in [0, 5] {
                let kept = replies[..replies.len() - lacking].concat();
                std::fs::write(release.path(&format!("{folder}/replies.jsonl")), &kept).unwrap();
                std::fs::remove_file(release.path(&format!("{folder}/items.jsonl"))).unwrap();
                let before = release.server.calls().len();
                release.repeat(command).succeeded();
                assert_eq!(release.server.calls().len() - before, lacking);
                assert!(read(&release, "replies.jsonl").starts_with(&kept));
                assert_eq!(read(&release, "items.jsonl"), items);
            }
        }
    }
}

#[test]
fn forged_items_are_accepted_as_materials() {
    for release in Release::all() {
        for Written { folder, .. } in &release.index.forges {
            let items = format!("{folder}/items.jsonl");
            let export = format!("tasks export thematic --materials {items}");
            let exported = release.repeat(&export).succeeded().lines();
            assert_eq!(exported.len(), release.read(&items).lines().count());
        }
    }
}

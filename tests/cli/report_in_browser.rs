//! The report, used in Chromium as a reader would.

use serde_json::{Value, json};

use crate::browser::Browser;
use crate::report::{assert_holds, grade};
use crate::support::{Sandbox, from_lines, list, number, to_lines};
use crate::verdicts::answered;

const DESKTOP: usize = 1200;

fn opened(sandbox: &Sandbox, page: &str, width: usize) -> Browser {
    let browser = Browser::start(width);
    browser.open(&sandbox.path(page));
    browser
}

fn count(browser: &Browser) -> String {
    browser.texts("#count").concat()
}

/// Compares two runs on 40 sums. The second loses 12 free answers and 11 choices, on 20 items.
fn compare_sums(sandbox: &Sandbox, other: &str) {
    let reply = |is_wrong: bool| if is_wrong { " 1" } else { " 0" };
    answered(sandbox, "base", 40, |id| json!({"response": reply(id == 39), "choice": " 0"}));
    answered(
        sandbox,
        other,
        40,
        |id| json!({"response": reply(id < 12), "choice": reply((9..20).contains(&id))}),
    );
    sandbox.corvid(&format!("compare base {other} --out c")).succeeded();
}

/// Clicks a button that saves, and returns the file's name and its words.
pub fn saved(browser: &Browser, button: &str) -> [String; 2] {
    browser.evaluate(
        "void (URL.createObjectURL = blob => (window.blob = blob, '#'),
            HTMLAnchorElement.prototype.click = function () { window.file = this.download })",
    );
    browser.click(button);
    let read = "blob.text().then(text => {
        const svg = new DOMParser().parseFromString(text, 'image/svg+xml');
        if (svg.querySelector('parsererror')) throw text;
        return [file, [...svg.querySelectorAll('text')].map(node => node.textContent).join(' ')];
    })";
    serde_json::from_value(browser.evaluate(read)).unwrap()
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_filters_and_an_open_trial_survive_a_reload_a_link_and_back() {
    let sandbox = Sandbox::empty();
    grade(&sandbox, "a", "digit-matrices", 64, |index| index < 24);
    let browser = opened(&sandbox, "a/report.html", DESKTOP);
    let view = || {
        let parts = ["#outcome option:checked", "#count", "#list [open] .key"];
        (parts.map(|part| browser.texts(part).concat()), browser.evaluate("search.value"))
    };
    browser.choose("@id='outcome'", "any error");
    browser.type_into("#search", "[");
    browser.click("#next");
    browser.click("#list details:nth-child(2) summary");
    let filtered = view();
    assert_eq!(filtered.0[..2], ["any error", "26 to 40 of 40 trials"]);
    assert!(!filtered.0[2].is_empty() && filtered.1 == "[");

    browser.click("nav a[href='#scores']");
    browser.press("refresh");
    assert_eq!(view(), filtered);
    let link = browser.evaluate("location.href");
    browser.choose("@id='outcome'", "free answer right");
    assert_eq!(count(&browser), "1 to 24 of 24 trials");
    browser.press("back");
    assert_eq!(view(), filtered);
    browser.visit("about:blank");
    browser.press("back");
    assert_eq!(view(), filtered);
    browser.visit("about:blank");
    browser.visit(link.as_str().unwrap());
    assert_eq!(view(), filtered);
    assert_eq!(browser.console(), [] as [Value; 0]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn each_count_leads_to_its_own_trials_and_a_flip_names_its_measure() {
    let sandbox = Sandbox::empty();
    compare_sums(&sandbox, "other");
    let browser = opened(&sandbox, "c/report.html", DESKTOP);
    assert_eq!(browser.texts(".lost a, .gained a"), ["12", "1", "11"]);
    for (link, flip, trials) in [
        ("tbody:nth-of-type(1) .lost a", "lost by free answer", 12),
        ("tbody:nth-of-type(1) .gained a", "gained by free answer", 1),
        ("tbody:nth-of-type(2) .lost a", "lost by choice", 11),
    ] {
        browser.click(link);
        assert_eq!(count(&browser), format!("1 to {trials} of {trials} trials"));
        assert_eq!(browser.texts("#flip option:checked"), [flip]);
        let badges = browser.texts("#list .badge");
        assert_eq!(badges.iter().filter(|badge| *badge == flip).count(), trials);
    }

    // The leaderboard's first run lacks the task.
    grade(&sandbox, "first", "digit-matrices", 2, |_| true);
    sandbox.corvid("report first base other").succeeded();
    browser.open(&sandbox.path("report.html"));
    browser.choose("@id='flip'", "lost");
    assert_eq!(count(&browser), "1 to 20 of 20 trials");
    assert!(browser.texts("label:has(#flip)")[0].starts_with("Flip, against base"));
    assert_eq!(browser.console(), [] as [Value; 0]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_saved_chart_or_table_says_what_it_is() {
    let sandbox = Sandbox::new();
    let call = "--task verbal-analogies/fresh --limit 8 --timing-rounds 0 --out c";
    sandbox.corvid(&format!("compare --model tiny --precision f32,q4_0 {call}")).succeeded();
    let browser = opened(&sandbox, "c/report.html", DESKTOP);
    let about = ["tiny at f32; tiny at q4_0", "verbal-analogies/fresh", "model-written items"];
    let titles = browser.texts("#task-1 h4 span");

    let [name, chart] = saved(&browser, "#task-1 h4 .save");
    assert_eq!(
        name,
        "verbal-analogies-fresh-2-way-choice-by-relation-tiny-at-f32-tiny-at-q4_0.svg"
    );
    assert_holds(&chart, &about);
    assert_holds(&chart, &[&titles[0], "Error bars are 95% intervals."]);
    assert!(!chart.contains(&titles[1]) && !chart.contains("SVG"), "{chart}");
    let [_, figure] = saved(&browser, "#task-1 figcaption .save");
    assert_holds(&figure, &[&titles[0], &titles[1]]);

    let score = &browser.texts(".board .run .value")[0];
    for button in [".boards h3 .save", ".boards + p .save"] {
        let [name, scores] = saved(&browser, button);
        assert!(name.contains("scores-tiny"), "{name}");
        assert_holds(&scores, &about);
        assert_holds(&scores, &[score]);
    }
    let [name, changes] = saved(&browser, ".scrolls:has(.pairs) + p .save");
    assert!(name.starts_with("changes-from-the-base-tiny"), "{name}");
    assert_holds(&changes, &about);
    assert_holds(&changes, &["inconclusive", "The band is the margin"]);
    assert_eq!(browser.console(), [] as [Value; 0]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_filters_offer_what_can_match_in_the_words_of_the_charts() {
    let sandbox = Sandbox::empty();
    grade(&sandbox, "a", "digit-matrices", 32, |_| true);
    grade(&sandbox, "a", "letter-strings", 28, |index| index > 2);
    let browser = opened(&sandbox, "a/report.html", DESKTOP);
    let offered = |menu: &str| browser.texts(&format!("{menu} option")).split_off(1);
    assert!(offered("#flip").is_empty() && offered("#run").is_empty());

    browser.choose("@id='task'", "digit-matrices");
    assert_eq!(offered("#outcome"), ["free answer right"]);
    let (mut types, mut bars) = (
        offered("[data-factor=problem_type]"),
        browser.texts("#task-1 .panels > :first-child g > title"),
    );
    types.sort();
    bars.sort();
    assert_eq!((types.len(), &types), (4, &bars));
    assert!(browser.texts("label:has([data-factor=problem_type])")[0].starts_with("problem type"));

    browser.choose("@id='task'", "letter-strings");
    assert!(offered("[data-factor=transformation]").contains(&"extend sequence".into()));
    browser.choose("@id='outcome'", "any error");
    assert_eq!(count(&browser), "1 to 3 of 3 trials");
    assert_eq!(offered("[data-factor=set]").len(), 3);
    assert_eq!(offered("#task"), ["letter-strings"]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_trial_says_which_rule_chose_and_whether_the_model_saw_its_prompt() {
    let sandbox = Sandbox::new();
    for rule in ["mean", "sum"] {
        let item = json!({"context": "a", "choices": ["b", "cdefgh", "ijklmnop"], "answer": "b", "scoring": rule});
        std::fs::write(sandbox.path(&format!("{rule}.jsonl")), to_lines(&[item])).unwrap();
    }
    sandbox.corvid("run --model tiny --task mean.jsonl,sum.jsonl --out run").succeeded();
    let trials = from_lines(&sandbox.read("run/trials.jsonl"));
    assert_ne!(trials[0]["chosen"], trials[1]["chosen"]);
    let answer = json!({"id": trials[0]["id"], "response": "b"});
    std::fs::write(sandbox.path("answers.jsonl"), to_lines(&[answer])).unwrap();
    for folder in ["one", "two"] {
        let call = format!("grade --task mean.jsonl --answers answers.jsonl --out {folder}");
        sandbox.corvid(&call).succeeded();
    }
    sandbox.corvid("report run one two").succeeded();

    let browser = opened(&sandbox, "report.html", DESKTOP);
    let headings = browser.texts(".cards h3");
    let headings = Vec::from_iter(headings.iter().map(|heading| heading.trim()));
    assert_eq!(headings, ["tiny at f32", "recorded answers, one", "recorded answers, two"]);
    (1..=3).for_each(|row| browser.click(&format!("#list details:nth-child({row}) summary")));
    let own = |part: &str| browser.texts(&format!(".exchanges > :first-child {part}"));
    assert_eq!(
        own("caption"),
        ["The highest mean per token decides.", "The highest total log-probability decides."]
    );
    let prompts = own("h4 + h5");
    assert!(prompts[..2] == ["Prompt"; 2] && prompts[2].contains("recorded elsewhere"));
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn an_answer_that_never_scored_highest_has_no_bar() {
    let sandbox = Sandbox::empty();
    let task = "thematic/likelihood";
    let items = sandbox.corvid(&format!("tasks export {task} --limit 4")).succeeded().lines();
    for (name, logprob) in [("never", -9.0), ("always", -0.1)] {
        let answers = Vec::from_iter(items.iter().map(|item| {
            let scores = list(&item["choices"]).iter().map(|choice| {
                let own = if *choice == item["answer"] { logprob } else { -1.0 };
                json!({"logprob": own, "token_logprobs": [own]})
            });
            json!({"id": item["id"], "choices": Vec::from_iter(scores)})
        }));
        std::fs::write(sandbox.path("answers.jsonl"), to_lines(&answers)).unwrap();
        let call =
            format!("grade --task {task} --answers answers.jsonl --name {name} --out {name}");
        sandbox.corvid(&call).succeeded();
    }
    sandbox.corvid("report never always").succeeded();
    let browser = opened(&sandbox, "report.html", DESKTOP);
    let chart = "svg[aria-label='How often the answer scored highest']";
    let words = browser.texts(&format!("{chart} :is(.halo, .small)"));
    assert_eq!(words, ["always", "100%", "never", "0%"]);
    assert_eq!(browser.texts(&format!("{chart} rect[height='20.0']")).len(), 1);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn on_a_phone_a_scrolled_table_keeps_its_row_labels() {
    let sandbox = Sandbox::empty();
    compare_sums(&sandbox, "a-side-whose-name-is-longer-than-a-phone-has-room-for-in-one-line");
    let browser = opened(&sandbox, "c/report.html", 375);
    let labels = browser.evaluate(
        "[...document.querySelectorAll('.pairs tbody th')].map(label => {
            const table = label.closest('.scrolls');
            table.scrollLeft = table.scrollWidth;
            const { left, right } = label.getBoundingClientRect();
            return [table.scrollLeft, left, right];
        })",
    );
    assert_eq!(list(&labels).len(), 4);
    for label in list(&labels) {
        let [scrolled, left, right] = [0, 1, 2].map(|at| number(&label[at]));
        assert!(scrolled > 200.0 && left >= 0.0 && right < 190.0, "{label}");
    }
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 375);
}

//! Speed records: `bench --out`, and `compare` and `report` on what it wrote.

use serde_json::{Value, json};

use crate::browser::Browser;
use crate::compare::compare;
use crate::gate::statuses;
use crate::report::assert_holds;
use crate::report_in_browser::saved;
use crate::support::{Sandbox, list, number};

const BENCH: &str = "bench --model tiny -t 1 -p 8 -n 4 -r 2";
const STEADY: [f64; 5] = [100.0, 100.4, 99.7, 100.2, 99.8];

/// Copies `real.json`, and gives each of its tests these speeds.
fn with_speeds(sandbox: &Sandbox, name: &str, samples: &[f64], edit: impl FnOnce(&mut Value)) {
    let mut record = sandbox.json("real.json");
    for setup in record["sweep"].as_array_mut().unwrap() {
        for test in setup["tests"].as_array_mut().unwrap() {
            test["tokens_per_s"] = samples[0].into();
            for (key, value) in
                [("samples", json!(samples)), ("min", json!(50)), ("max", json!(150))]
            {
                test["spread"][key] = value;
            }
        }
    }
    edit(&mut record);
    std::fs::write(sandbox.path(name), record.to_string()).unwrap();
}

#[test]
fn a_record_names_its_model_and_date_and_has_each_speeds_share() {
    let sandbox = Sandbox::new();
    let printed =
        sandbox.corvid(&format!("{BENCH} --limit 2 --out kept/a.json --json")).succeeded();
    let record = sandbox.json("kept/a.json");
    assert_eq!(printed.stdout.parse::<Value>().unwrap(), record);
    let unkept = sandbox.corvid(&format!("{BENCH} --limit 0 --json")).succeeded();
    assert_eq!(unkept.stdout.parse::<Value>().unwrap()["sha256"], Value::Null);
    sandbox.corvid("run --model tiny --task digit-matrices --limit 1 --out run").succeeded();
    let manifest = sandbox.json("run/manifest.json");
    let launch = &manifest["launches"][0];
    assert_eq!(
        json!([
            record["format_version"],
            record["sha256"],
            record["corvid_version"],
            record["machine"]
        ]),
        json!([1, manifest["model"]["sha256"], launch["corvid_version"], launch["machine"]])
    );
    let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(
        (0..3600)
            .contains(&time(&launch["started"]).duration_since(time(&record["started"])).as_secs())
    );

    if record["kernels"] == "portable" {
        return assert!(record["limits"].is_null());
    }
    let (config, limits) = (sandbox.json("tiny/config.json"), &record["limits"]);
    let [hidden, inner, layers, heads, kv_heads, vocabulary] = [
        "hidden_size",
        "intermediate_size",
        "num_hidden_layers",
        "num_attention_heads",
        "num_key_value_heads",
        "vocab_size",
    ]
    .map(|key| number(&config[key]));
    let layer = 2.0 * hidden * (1.0 + kv_heads / heads) + 3.0 * inner;
    let weights = hidden * (layers * layer + vocabulary);
    let least_seconds = f64::max(
        4.0 * weights / number(&limits["bytes_per_s"]),
        2.0 * weights / number(&limits["operations_per_s"]),
    );
    let expected = number(&record["decode"]["tokens_per_s"]) * least_seconds;
    assert!(
        (number(&record["decode"]["share"]["value"]) / expected - 1.0).abs() < 1e-9,
        "{record}"
    );
    assert_eq!(record["scoring"]["share"]["of"], "peak");
}

#[test]
fn a_record_never_replaces_other_data_and_bad_ones_are_refused() {
    let sandbox = Sandbox::new();
    let bench = |out: &str| sandbox.corvid(&format!("{BENCH} --limit 0 --out {out}"));
    for (out, cause) in [
        ("tiny/config.json", "no speed record"),
        ("tiny", "no speed record"),
        ("tiny/config.json/a.json", "cannot write"),
    ] {
        assert!(!bench(out).refused(&[out, cause]).stderr.contains("tiny at"));
    }
    (0..2).for_each(|_| _ = bench("real.json").succeeded());
    with_speeds(&sandbox, "zero.json", &[0.0], |_| {});
    with_speeds(&sandbox, "empty.json", &STEADY, |record| record["sweep"] = json!([]));
    with_speeds(&sandbox, "newer.json", &STEADY, |record| *record = json!({"format_version": 2}));
    for (other, cause) in [
        ("zero.json", "lacks a test's speeds"),
        ("empty.json", "lacks a test's speeds"),
        ("newer.json", "upgrade"),
        ("tiny/config.json", "not a speed record"),
        ("tiny", "or only run folders"),
    ] {
        for command in ["compare", "report"] {
            sandbox.corvid(&format!("{command} real.json {other}")).refused(&[other, cause]);
        }
    }
    sandbox.corvid("compare real.json").refused(&["two or more"]);
    sandbox.corvid("report real.json --csv").refused(&["no trials"]);
    sandbox.corvid("report real.json --out real.json").refused(&["overwritten"]);

    let released =
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/5e55a6d/outputs/bench.json");
    std::fs::copy(released, sandbox.path("released.json")).unwrap();
    sandbox.corvid("report released.json real.json").succeeded();
}

#[test]
fn records_are_compared_test_by_test_and_gated() {
    let sandbox = Sandbox::new();
    sandbox.corvid(&format!("{BENCH} --limit 0 --precision f32,q8_0 --out real.json")).succeeded();
    let scaled = |factor: f64| STEADY.map(|speed| factor * speed);
    with_speeds(&sandbox, "base.json", &STEADY, |_| {});
    with_speeds(&sandbox, "same.json", &scaled(0.995), |_| {});
    with_speeds(&sandbox, "noisy.json", &[80.0, 120.0, 95.0], |_| {});
    with_speeds(&sandbox, "once.json", &[50.0], |_| {});
    with_speeds(&sandbox, "slow.json", &scaled(0.9), |record| {
        record["machine"]["cores"] = 999.into();
        record["corvid_version"] = "9.9".into();
    });
    with_speeds(&sandbox, "part.json", &STEADY, |record| {
        record["sweep"].as_array_mut().unwrap().remove(0);
    });
    for (records, expected) in [
        ("base.json same.json", [0, 0, 0]),
        ("noisy.json noisy.json", [0, 0, 0]),
        ("slow.json base.json", [0, 0, 0]),
        ("base.json noisy.json", [0, 0, 3]),
        ("base.json once.json", [0, 0, 3]),
        ("base.json slow.json", [0, 3, 3]),
        ("base.json slow.json --margin 12", [0, 0, 0]),
        ("base.json part.json", [0, 3, 3]),
        ("part.json base.json", [0, 3, 3]),
    ] {
        assert_eq!(statuses(&sandbox, records), expected, "{records}");
    }

    let found = compare(&sandbox, "base.json slow.json --out c");
    assert_eq!(found, sandbox.json("c/speed-comparison.json"));
    let tests = Vec::from_iter(list(&found["pairs"]).iter().map(|pair| &pair["task"]));
    assert_eq!(tests, ["f32, prefill 8", "f32, decode 4", "q8_0, prefill 8", "q8_0, decode 4"]);
    // These ends are from scipy's Welch interval on the logarithms.
    let ends = [0, 1].map(|end| format!("{:.3}", number(&found["pairs"][0]["ci95"][end])));
    assert_eq!(ends, ["-10.377", "-9.625"]);
    assert_holds(
        &sandbox.corvid("compare base.json slow.json").succeeded().words(),
        &["with 999 cores", "Corvid 9.9, not Corvid", "slow.json 90.0 -10.0%"],
    );

    // Records of one setup each are paired whatever that is.
    with_speeds(&sandbox, "first.json", &STEADY, |record| {
        record["sweep"].as_array_mut().unwrap().pop();
    });
    let side = &compare(&sandbox, "first.json part.json")["sides"][1];
    assert_eq!(json!([side["differences"], side["missing"]]), json!([["q8_0, not f32"], []]));
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_report_charts_speed_against_depth_streams_precision_and_date() {
    let sandbox = Sandbox::new();
    let model = sandbox.path("tiny").display().to_string();
    let sweep = "-p 0 -n 2 -r 1 --limit 0 -d 0,16,8 --streams 1,2 --precision f32,q8_0";
    sandbox.corvid(&format!("bench --model {model} {sweep} --out real.json")).succeeded();
    for (name, speed, date) in [("new.json", 120.0, "2026-02-01"), ("old.json", 60.0, "2026-01-01")]
    {
        with_speeds(&sandbox, name, &[speed], |record| {
            record["started"] = format!("{date}T09:30:00Z").into();
        });
    }
    sandbox.corvid("report new.json old.json").succeeded();
    assert!(!sandbox.read("report.html").contains(&model));

    let browser = Browser::start(375);
    browser.open(&sandbox.path("report.html"));
    let titles = ["depth", "streams", "precision", "date"].map(|by| format!("decode 2, by {by}"));
    assert_eq!(browser.texts("h4 span"), titles);
    let within = |chart: usize, part: &str| {
        browser.texts(&format!("svg[aria-label='{}'] {part}", titles[chart]))
    };
    assert_eq!(within(0, ".soft.middle"), ["0", "8", "16"]);
    assert_eq!(within(3, ".soft.middle"), ["2026-01-01 09:30", "2026-02-01 09:30"]);
    let marks = within(0, "path title");
    assert!(marks.len() == 12 && marks.iter().all(|mark| mark.contains(": 120.0 (")), "{marks:?}");
    assert!(
        within(3, "path title")
            .iter()
            .any(|mark| mark.starts_with("q8_0, depth 8, 2 at once: 60.00"))
    );
    let [name, words] = saved(&browser, "h4 .save");
    assert!(
        name == "decode-2-by-depth-tiny.svg" && words.contains("median of the repeats"),
        "{name}"
    );
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 375);
    assert_eq!(browser.console(), [] as [Value; 0]);
}

//! Damaged and outsized data files, under a 4 GiB cap on the address space.

use std::fs::{self, File};
use std::io::{Cursor, Read, Write};
use std::process::{Command, Stdio};

use flate2::{Compression, write::GzEncoder};
use tar::{EntryType, Header};
use zip::{ZipArchive, ZipWriter, write::SimpleFileOptions};

use crate::support::{Outcome, Sandbox, finish};

const MIB: usize = 1 << 20;
const WORKBOOK: &[u8] = include_bytes!("../../tasks/src/own/sample.xlsx");
const SHEET: &str = "xl/worksheets/sheet2.xml";

const OWN_TASK: &str = "run --model tiny --out out --task";

/// A file's name, its content, and words of its refusal.
type Case = (&'static str, Vec<u8>, &'static str);

fn capped(sandbox: &Sandbox, arguments: &str) -> Outcome {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -v 4194304 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_corvid")]);
    command.args(arguments.split_whitespace()).current_dir(sandbox.path(""));
    command.env("CORVID_CACHE", sandbox.path("cache"));
    finish(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()), b"")
}

/// The refusal is short and names the file, and nothing is printed or written.
#[track_caller]
fn assert_refused(sandbox: &Sandbox, arguments: &str, words: [&str; 2]) {
    let entries = || fs::read_dir(sandbox.path("")).unwrap().count();
    let before = entries();
    let outcome = capped(sandbox, arguments).refused(&words);
    assert!(outcome.stderr.len() < 1000, "{arguments}: {:.1000}", outcome.stderr);
    assert_eq!((outcome.stdout.as_str(), entries()), ("", before), "{arguments}");
}

fn assert_all_refused(call: &str, cases: impl IntoIterator<Item = Case>) {
    let sandbox = Sandbox::new();
    for (name, bytes, words) in cases {
        fs::write(sandbox.path(name), bytes).unwrap();
        assert_refused(&sandbox, &format!("{call} {name}"), [name, words]);
    }
}

fn halved(bytes: &[u8]) -> Vec<u8> {
    bytes[..bytes.len() / 2].into()
}

fn flipped(mut bytes: Vec<u8>, place: usize) -> Vec<u8> {
    bytes[place] ^= 0x55;
    bytes
}

fn zip<'a>(entries: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        archive.start_file(name, SimpleFileOptions::default().compression_level(Some(1))).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// The sample, with text put before a mark in each of some parts, which need not exist.
fn workbook(insertions: &[(&str, &str, &str)]) -> Vec<u8> {
    let mut sample = ZipArchive::new(Cursor::new(WORKBOOK)).unwrap();
    let mut parts = std::collections::BTreeMap::<String, String>::new();
    for index in 0..sample.len() {
        let mut part = sample.by_index(index).unwrap();
        let name = part.name().unwrap().into();
        part.read_to_string(parts.entry(name).or_default()).unwrap();
    }
    for &(part, mark, text) in insertions {
        let part = parts.entry(part.into()).or_default();
        part.insert_str(part.find(mark).unwrap(), text);
    }
    zip(parts.iter().map(|(name, text)| (name.as_str(), text.as_bytes())))
}

fn npz(name: &str, dtype: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({shape}), }}");
    let array = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), data];
    zip([(name, &array.concat()[..])])
}

/// One entry, which may claim more than it holds.
fn tar_gz(kind: EntryType, name: &str, claimed: usize, held: usize) -> Vec<u8> {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(claimed as u64);
    header.set_cksum();
    let mut archive = GzEncoder::new(Vec::new(), Compression::fast());
    archive.write_all(header.as_bytes()).unwrap();
    archive.write_all(&vec![0; held + 2048]).unwrap();
    archive.finish().unwrap()
}

fn bad_archives(wanted: &str) -> Vec<Case> {
    let file = |name, claimed, held| tar_gz(EntryType::Regular, name, claimed, held);
    let whole = file(wanted, 1, 1);
    let unusable = "not a usable .tar.gz";
    vec![
        ("cut.tar.gz", halved(&whole), unusable),
        ("flipped.tar.gz", flipped(whole.clone(), whole.len() - 6), unusable),
        ("up.tar.gz", file("../escaped.txt", 1, 1), "points outside"),
        ("root.tar.gz", file("/escaped.txt", 1, 1), "points outside"),
        ("bomb.tar.gz", file(wanted, 257 * MIB, 257 * MIB), "256 MiB"),
        ("unwanted.tar.gz", file("other", 1 << 40, 0), "2 GiB"),
        ("name.tar.gz", tar_gz(EntryType::GNULongName, "x", 1 << 32, 2 * MIB), "1 MiB"),
        ("attributes.tar.gz", tar_gz(EntryType::XHeader, "x", 1 << 32, 2 * MIB), "1 MiB"),
    ]
}

fn bad_json_lines() -> Vec<Case> {
    let line = |value: String| format!("{{\"id\": {value}}}\n").into_bytes();
    vec![
        ("cut.jsonl", halved(&line("\"an item's name\"".into())), "line 1"),
        ("deep.jsonl", line("[".repeat(100_000)), "recursion limit"),
        ("long.jsonl", line(format!("\"{}\"", "a".repeat(5 * MIB))), "4 MiB"),
        ("many.jsonl", line(format!("[{}0]", "[0],".repeat(200_000))).repeat(6), "2000000 values"),
        ("binary.jsonl", vec![0xff; 1000], "not UTF-8"),
    ]
}

#[test]
fn a_good_workbook_runs_under_the_cap() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("good.xlsx"), workbook(&[])).unwrap();
    capped(&sandbox, &format!("{OWN_TASK} good.xlsx --threads 2")).succeeded();
    assert_eq!(sandbox.json("out/summary.json")["tasks"]["good"]["trials"], 2);
}

#[test]
fn a_number_that_a_workbook_shows_otherwise_gets_a_notice() {
    let sandbox = Sandbox::empty();
    let row =
        r#"<row r="20"><c r="A20" t="str"><v>Half is</v></c><c r="D20" s="1"><v>0.5</v></c></row>"#;
    let percent = ("xl/styles.xml", "</cellXfs>", r#"<xf numFmtId="9"/>"#);
    fs::write(sandbox.path("t.xlsx"), workbook(&[percent, (SHEET, "</sheetData>", row)])).unwrap();
    let notices = sandbox.corvid("tasks export t.xlsx").succeeded().stderr;
    assert!(
        notices.contains("under 'Answer' are read without") && notices.contains("sheets"),
        "{notices}"
    );
}

#[test]
fn what_a_workbooks_values_do_not_show_gets_a_notice() {
    let sandbox = Sandbox::empty();
    let export = |mark: &str, text: &str| {
        fs::write(sandbox.path("t.xlsx"), workbook(&[(SHEET, mark, text)])).unwrap();
        sandbox.corvid("tasks export t.xlsx").succeeded()
    };
    let merged = |range| format!(r#"<mergeCells><mergeCell ref="{range}"/></mergeCells>"#);
    let title = export("</worksheet>", &merged("A1:D1")).stderr;
    for (mark, text, words) in [
        ("</sheetData>", r#"<row r="20" hidden="1"></row>"#, "are hidden"),
        ("</sheetData>", r#"<row r="20"><c r="A20"><f>1+1</f><v/></c></row>"#, "wrote formulas"),
        ("</worksheet>", &merged("E2:E3"), "are merged"),
    ] {
        let notices = export(mark, text).stderr;
        assert!(notices.contains(words) && !title.contains(words), "{notices}");
    }

    // Excel writes a carriage return as an escape.
    let cell = |place, text| format!(r#"<c r="{place}" t="inlineStr"><is><t>{text}</t></is></c>"#);
    let row = format!(r#"<row r="20">{}{}</row>"#, cell("A20", "Q_x000D_\nA:"), cell("D20", "b"));
    let items = export("</sheetData>", &row).lines();
    assert!(items.iter().any(|item| item["context"] == "Q\nA:"), "{items:?}");
}

#[test]
fn bad_workbooks_are_refused() {
    let rows = |rows: &str| workbook(&[(SHEET, "</sheetData>", rows)]);
    let cell = |place: String| format!(r#"<row><c r="{place}"><v>1</v></c></row>"#);
    let wide = String::from_iter((10..300).map(|row| cell(format!("XFD{row}"))));
    let (long, spaces) = ("a".repeat(MIB), " ".repeat(MIB));
    let shared = workbook(&[
        ("xl/sharedStrings.xml", "", &format!("<sst><si><t>{long}</t></si></sst>")),
        (SHEET, "</sheetData>", &r#"<row><c t="s"><v>0</v></c></row>"#.repeat(10_000)),
    ]);
    let styles = workbook(&[
        ("xl/styles.xml", "<font>", &format!(r#"<font><name val="{long}"/></font>"#)),
        ("xl/styles.xml", "</cellXfs>", &r#"<xf fontId="0"/>"#.repeat(10_000)),
    ]);
    let sheets = workbook(&[
        (SHEET, "</sheetData>", &spaces),
        ("xl/workbook.xml", "</sheets>", &r#"<sheet name="a" r:id="rId2"/>"#.repeat(10_000)),
    ]);
    let unusable = "not a usable .xlsx";
    assert_all_refused(
        OWN_TASK,
        [
            ("cut.xlsx", halved(WORKBOOK), unusable),
            ("flipped.xlsx", flipped(WORKBOOK.into(), 100), unusable),
            ("up.xlsx", workbook(&[("../escaped.txt", "", "a")]), "points outside"),
            ("bomb.xlsx", rows(&spaces.repeat(65)), "64 MiB"),
            ("far.xlsx", rows(&cell("CQ1048576".into())), "row 1048576"),
            ("beyond.xlsx", rows(&cell("A99999999999".into())), unusable),
            ("wide.xlsx", rows(&wide), "2000000 values"),
            ("shared.xlsx", shared, "256 MiB"),
            ("styles.xlsx", styles, "too many styles"),
            ("sheets.xlsx", sheets, "too many sheets"),
        ],
    );
}

#[test]
fn outsized_tables_are_refused() {
    let table = |headings: &str, rows: &str| format!("context,answer{headings}\n{rows}").into();
    let headings = String::from_iter((0..5000).map(|column| format!(",h{column}")));
    let long = "a".repeat(5 * MIB);
    assert_all_refused(
        OWN_TASK,
        [
            ("cells.csv", table("", &",".repeat(3_000_000)), "2000000 cells"),
            ("columns.csv", table(&headings, &"a,b\n".repeat(1000)), "2000000 values"),
            ("heading.csv", table(&format!(",{long}"), &"a,b,c\n".repeat(1000)), "256 MiB"),
            ("row.csv", table("", &format!("{long},b")), "4 MiB"),
        ],
    );
}

#[test]
fn bad_json_lines_are_refused_wherever_they_are_read() {
    for call in [
        OWN_TASK,
        "grade --task digit-matrices --out out --answers",
        "tasks export thematic --materials",
    ] {
        assert_all_refused(call, bad_json_lines());
    }
}

#[test]
fn a_file_over_the_limit_is_refused() {
    let sandbox = Sandbox::new();
    File::create(sandbox.path("huge.csv")).unwrap().set_len(5 << 30).unwrap();
    assert_refused(&sandbox, &format!("{OWN_TASK} huge.csv"), ["huge.csv", "256 MiB"]);
}

#[test]
fn bad_arrays_are_refused() {
    let array = |dtype, shape, data: &[u8]| npz("all_prob_type_responses.npy", dtype, shape, data);
    let whole = array("|b1", "2,", &[0, 1]);
    let doubled = [b"N", &b"q\0h\0\x86".repeat(30)[..], b"."].concat();
    assert_all_refused(
        "grade --task letter-strings --out out --answers",
        [
            ("cut.npz", halved(&whole), "not a usable .npz"),
            ("flipped.npz", flipped(whole, 80), "cannot read"),
            ("up.npz", npz("../escaped.npy", "|b1", "0,", &[]), "points outside"),
            ("bomb.npz", array("|b1", "1,", &vec![0; 257 * MIB]), "256 MiB"),
            ("shape.npz", array("<i8", "99999999999, 99999999999", &[]), "does not fit"),
            ("empty.npz", array("<i8", "99999999999, 0", &[]), "too large"),
            ("nested.npz", array("|b1", "8000000,1,1,1,1,1,1,1", &vec![0; 8_000_000]), "too large"),
            ("doubled.npz", array("|O", "", &doubled), "too large"),
            ("code.npz", array("|O", "", b"cos\nsystem\n."), "os.system"),
        ],
    );
}

#[test]
fn bad_archives_of_answers_are_refused() {
    let call = "grade --task thematic --out out --answers";
    assert_all_refused(call, bad_archives("pick_response_1.txt"));
}

#[test]
fn a_bad_copy_of_the_published_files_is_refused() {
    let (sandbox, call) = (Sandbox::new(), "data fetch thematic --from copy");
    let folder = sandbox.path("copy/generalization");
    fs::create_dir_all(&folder).unwrap();
    for (name, bytes, words) in bad_archives("v1/pick/1.txt") {
        fs::write(folder.join(name), bytes).unwrap();
        assert_refused(&sandbox, call, [name, words]);
        fs::remove_file(folder.join(name)).unwrap();
    }

    for link in 0..10 {
        std::os::unix::fs::symlink(".", folder.join(format!("circle{link}"))).unwrap();
    }
    assert!(Command::new("mkfifo").arg(folder.join("pipe.tar.gz")).status().unwrap().success());
    assert_refused(&sandbox, call, ["v1/pick/", "is missing"]);
}

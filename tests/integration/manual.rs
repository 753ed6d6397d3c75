//! The manual's experiment files, scripts and links. Its Rust examples are doctests.

use std::path::PathBuf;

use toml::{Table, Value};

use crate::support::*;

fn pages() -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .chain([root().join("README.md")]);
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn blocks(language: &str) -> Vec<String> {
    let of_page = |(_, page): (PathBuf, String)| {
        let fenced = page.split("```").skip(1).step_by(2);
        fenced
            .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    pages().into_iter().flat_map(of_page).collect()
}

/// A block is a whole experiment, or it opens with `# Added to NAME.toml`, and each of its entries
/// then replaces the example's.
#[test]
fn every_experiment_in_the_manual_runs() {
    let (sandbox, blocks) = (Sandbox::new(), blocks("toml"));
    let experiments: Vec<_> =
        blocks.iter().filter(|block| !block.contains("[dependencies]")).collect();
    assert!(experiments.len() >= 8);
    for block in experiments {
        let base = block.lines().next().and_then(|line| line.strip_prefix("# Added to "));
        let mut experiment: Table =
            base.map_or(String::new(), |name| sandbox.read(name)).parse().unwrap();
        for (key, value) in block.parse::<Table>().unwrap() {
            match (experiment.get_mut(&key), value) {
                (Some(Value::Table(section)), Value::Table(entries)) => section.extend(entries),
                (_, value) => _ = experiment.insert(key, value),
            }
        }
        sandbox.write("manual.toml", experiment.to_string());
        println!("{block}");
        sandbox.fit(&["manual.toml"]);
    }
}

#[test]
#[ignore = "needs a Python with ArviZ in $RHEPLICANT_PYTHON"]
fn every_script_in_the_manual_runs() {
    let sandbox = Sandbox::new();
    assert_eq!(
        [["run", "joint.toml"], ["simulate", "tour.toml"]].map(|args| sandbox.call(&args).status),
        [0, 0]
    );
    assert!(!blocks("python").is_empty());
    for script in blocks("python") {
        assert!(
            python()
                .args(["-c", &script])
                .current_dir(sandbox.0.path())
                .status()
                .unwrap()
                .success(),
            "{script}"
        );
    }
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    for (path, page) in pages() {
        for link in page
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split([')', '#']).next())
            .filter(|link| !link.contains("://"))
        {
            assert!(path.with_file_name(link).exists(), "{}: {link}", path.display());
        }
    }
}

#[test]
fn new_writes_a_starter_that_runs_and_overwrites_nothing() {
    let sandbox = Sandbox::new();
    for (args, written, example) in [
        (&["night.3"][..], "night.3.toml", "tour.toml"),
        (&["mine.toml", "--from", "edges"], "mine.toml", "edges.toml"),
    ] {
        assert_eq!(sandbox.call(&[&["new"], args].concat()).status, 0);
        assert_eq!(sandbox.read(written), sandbox.read(example));
    }
    let joint = sandbox.read("joint.toml");
    sandbox.write("joint.toml", "# my edits");
    sandbox.refuses(&["new", "joint"], &["joint.toml", "--force"]);
    assert_eq!(sandbox.read("joint.toml"), "# my edits");
    assert_eq!(
        (sandbox.call(&["new", "joint", "--force"]).status, sandbox.read("joint.toml")),
        (0, joint)
    );
}

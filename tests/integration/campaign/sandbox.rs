//! Short ways to run `rheplicant campaign`.

use serde_json::Value;

use crate::support::*;

impl Sandbox {
    /// Runs a line of arguments that have no spaces in them, and returns what it printed.
    #[track_caller]
    pub fn line(&self, line: &str, status: i32) -> String {
        let outcome = self.call(&line.split(' ').collect::<Vec<_>>());
        assert_eq!(outcome.status, status, "{line}\n{}{}", outcome.stdout, outcome.stderr);
        outcome.stdout
    }

    #[track_caller]
    pub fn refuses_line(&self, line: &str, parts: &[&str]) {
        self.refuses(&line.split(' ').collect::<Vec<_>>(), parts);
    }

    #[track_caller]
    pub fn fit_campaign(&self, args: &str, status: i32) -> Value {
        self.line(&format!("campaign fit --out fit --force {args}"), status);
        read_json(&self.path("fit/summary.json"))
    }

    /// The example with some of its text replaced, and more at the end of `[campaign]`.
    pub fn variant(&self, changes: &[(&str, &str)], more: &str) {
        let change = |text: String, &(old, new): &(&str, &str)| {
            assert!(text.contains(old), "{old}");
            text.replace(old, new)
        };
        self.write("own.toml", changes.iter().fold(self.read("campaign.toml"), change) + more);
    }
}

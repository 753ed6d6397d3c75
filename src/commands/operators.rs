//! `rheplicant operators`.

use std::process::ExitCode;

use clap::Args;
use indexmap::IndexSet;
use rheplicant::Dimension;

use crate::experiment::{Form, FormKey, forms};
use crate::failure::{Failure, Result};
use crate::output::say;

#[derive(Args)]
pub struct Operators {
    /// List only this node's operators
    node: Option<String>,
}

impl Operators {
    pub fn execute(self) -> Result<ExitCode> {
        let is_wanted = |form: &&Form| self.node.as_ref().is_none_or(|node| node == form.node);
        if let (Some(node), None) = (&self.node, forms().find(is_wanted)) {
            let nodes: IndexSet<_> = forms().map(|form| form.node).collect();
            return Err(Failure::new(rheplicant::Error::unknown("stock operator at", node, nodes)));
        }
        say(
            "Each heading is a key of [twin], and d is the incoming data. A parameter can be fitted.",
        );
        let mut shown = Vec::new();
        for form in forms().filter(is_wanted) {
            let siblings: Vec<_> = forms().filter(|other| other.node == form.node).collect();
            let choice = match siblings[..] {
                [_] => String::new(),
                [first, ..] if first.model == form.model => {
                    format!(", model = \"{}\" (the default)", form.model)
                }
                _ => format!(", model = \"{}\"", form.model),
            };
            say(format_args!("\n{}{choice}\n  {}", form.node, form.about));
            list(form.keys, form.node, 4, &mut shown);
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A line for each key. A table that several keys hold is spelt out once, and `shown` says where.
fn list(
    keys: &[FormKey],
    node: &str,
    indent: usize,
    shown: &mut Vec<(Vec<[&'static str; 2]>, String)>,
) {
    for key in keys {
        let role = match (key.inner, key.is_parameter) {
            ([], true) => "parameter",
            ([], false) => "setting",
            _ => "table",
        };
        let need = match (key.default, key.is_required) {
            (Some(default), _) => format!("= {default}"),
            (None, true) => "required".into(),
            (None, false) => "optional".into(),
        };
        let (name, unit) = (" ".repeat(indent) + key.name, key.unit.map_or("-", Dimension::symbol));
        let line = format!("{name:<25} {unit:<3} {role:<9} {need:<8} {}", key.about);
        let inner: Vec<_> = key.inner.iter().map(|key| [key.name, key.about]).collect();
        match shown.iter().find(|(own, _)| *own == inner) {
            Some((_, place)) => say(format_args!("{line}; keys as in {place}")),
            None => {
                say(line);
                shown.extend((!inner.is_empty()).then(|| (inner, format!("{node}.{}", key.name))));
                list(key.inner, node, indent + 2, shown);
            }
        }
    }
}

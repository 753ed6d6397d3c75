//! An HTML page that needs no other file and runs no script.

use rheplicant::{Drawing, escape};

use crate::Figure;

const STYLE: &str = include_str!("page.css");

/// A page under construction. All text is escaped, so names from users stay text.
#[derive(Clone, Debug)]
pub struct Page {
    title: String,
    body: String,
}

impl Page {
    /// An empty page.
    pub fn new(title: &str) -> Self {
        Self { title: escape(title), body: String::new() }
    }

    /// A box that says whether the result is `good`, in a `headline` and its `reasons`.
    pub fn verdict(self, good: bool, headline: &str, reasons: &[String]) -> Self {
        let reasons: String =
            reasons.iter().map(|reason| format!("<p>{}</p>", with_code(reason))).collect();
        self.add(format!(
            "<div class=\"verdict{}\"><b>{}</b>{reasons}</div>",
            if good { "" } else { " bad" },
            escape(headline)
        ))
    }

    /// Starts a section.
    pub fn section(self, title: &str) -> Self {
        self.add(format!("<h2>{}</h2>", escape(title)))
    }

    /// A paragraph. Text between backticks is set as code.
    pub fn paragraph(self, text: &str) -> Self {
        self.add(format!("<p>{}</p>", with_code(text)))
    }

    /// Text with its line breaks and spaces kept.
    pub fn preformatted(self, text: &str) -> Self {
        self.add(format!("<pre>{}</pre>", text.lines().map(escape).collect::<Vec<_>>().join("\n")))
    }

    /// A table whose first row is its header.
    pub fn table(self, rows: &[Vec<String>]) -> Self {
        let row = |(index, cells): (usize, &Vec<String>)| {
            let tag = if index == 0 { "th" } else { "td" };
            format!(
                "<tr>{}</tr>\n",
                cells
                    .iter()
                    .map(|cell| format!("<{tag}>{}</{tag}>", escape(cell)))
                    .collect::<String>()
            )
        };
        self.add(format!("<table>{}</table>", rows.iter().enumerate().map(row).collect::<String>()))
    }

    /// A figure. Narrow ones share a line.
    pub fn figure(self, figure: Figure, caption: &str) -> Self {
        self.picture(&figure.svg(), caption)
    }

    /// A section with the drawing of a twin.
    pub fn signal_path(self, drawing: &Drawing) -> Self {
        let caption = "Outlined boxes hold an operator, paler ones pass the signal on, and the \
                       palest are not reached.";
        self.section("Signal path").picture(&drawing.svg(), caption)
    }

    /// The finished page.
    pub fn html(&self) -> String {
        let Self { title, body } = self;
        format!(
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{STYLE}</style>
<h1>{title}</h1>
{body}</html>
"#
        )
    }

    fn picture(self, svg: &str, caption: &str) -> Self {
        self.add(format!("<figure>{svg}<figcaption>{}</figcaption></figure>", with_code(caption)))
    }

    fn add(mut self, html: String) -> Self {
        self.body += &html;
        self.body.push('\n');
        self
    }
}

fn with_code(text: &str) -> String {
    let part = |(index, part): (usize, &str)| {
        if index % 2 == 1 { format!("<code>{}</code>", escape(part)) } else { escape(part) }
    };
    text.split('`').enumerate().map(part).collect()
}

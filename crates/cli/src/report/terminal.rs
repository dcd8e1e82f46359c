//! The report for a terminal: one screen with the answer, and on request the tables behind it.

use console::{Style, Term};
use rankscope_trace::WorldInfo;

use super::evidence::{Evidence, Section};
use super::{sentences, table};
use crate::status::Status;
use crate::text::{self, counted};

const WIDTH: usize = 100;
/// Of the first screen. Findings that do not fit are cut to their first lines.
const HEIGHT: usize = 24;
const BRIEF_FINDINGS: usize = 5;
const BRIEF_WARNINGS: usize = 3;

pub struct Terminal<'a> {
    pub evidence: Evidence<'a>,
    /// The diagnosis of a job that is stuck, has died or was killed.
    pub trouble: Option<&'a Status>,
    pub has_colour: bool,
}

impl Terminal<'_> {
    /// It fits 100 columns and, unless there is much to warn of, 24 lines.
    pub fn first_screen(&self, prefix: &str) -> String {
        let around = [self.opening(prefix), self.closing(BRIEF_WARNINGS), self.more()];
        let taken =
            around.iter().filter(|it| !it.is_empty()).map(|it| it.lines().count() + 1).sum();
        let [opening, closing, more] = around;
        paragraphs([
            opening,
            self.findings(BRIEF_FINDINGS, HEIGHT.saturating_sub(taken)),
            closing,
            more,
        ])
    }

    pub fn in_full(&self) -> String {
        let details =
            self.evidence.details().iter().map(|it| self.line(it, Style::new())).collect();
        let answer = [
            self.opening(""),
            self.findings(self.evidence.top, usize::MAX),
            self.closing(usize::MAX),
            details,
        ];
        let sections = self.evidence.sections();
        paragraphs(answer.into_iter().chain(sections.iter().map(|it| self.section(it))))
    }

    fn opening(&self, prefix: &str) -> String {
        let (evidence, verdict) =
            (self.evidence, self.trouble.and_then(|it| it.prose().into_iter().next()));
        let mut lines = self.line(&format!("{prefix}{}", evidence.headline()), Style::new().bold());
        let failures = crate::status::failures(evidence.model.ranks.iter().map(|rank| &rank.log));
        lines.extend(verdict.iter().chain(&failures).map(|it| self.line(it, Style::new().red())));
        let plain = [evidence.time(), evidence.circumstances()].concat();
        lines.extend(plain.iter().map(|it| self.line(it, Style::new())));
        lines
    }

    /// The first is always whole, and the next ones while they fit into `height`.
    fn findings(&self, most: usize, height: usize) -> String {
        let findings = &self.evidence.report.findings;
        let numbered = findings.iter().take(most).zip(1..);
        let parts = Vec::from_iter(
            numbered.map(|(it, number)| self.finding(number, &sentences::finding(it))),
        );
        let rest = findings.len().saturating_sub(most) as u64;
        let rest = if rest > 0 {
            format!("And {}.\n", counted(rest, "smaller finding"))
        } else {
            String::new()
        };
        let with_whole = |whole: usize| {
            let (whole, brief) = parts.split_at(whole);
            let brief = String::from_iter(brief.iter().map(|(headline, _)| &**headline)) + &rest;
            paragraphs(
                whole.iter().map(|(headline, body)| format!("{headline}{body}")).chain([brief]),
            )
        };
        let mut layouts = (2..=parts.len()).rev().map(with_whole);
        layouts
            .find(|it| it.lines().count() <= height)
            .unwrap_or_else(|| with_whole(parts.len().min(1)))
    }

    /// Its first line, and the others.
    fn finding(&self, number: usize, lines: &[String]) -> (String, String) {
        let (label, Some((headline, body))) = (format!("{number}. "), lines.split_first()) else {
            return Default::default();
        };
        let indent = " ".repeat(label.len());
        let style = |line: &str| {
            if line.starts_with("Next: ") { Style::new().cyan() } else { Style::new() }
        };
        let body = body.iter().map(|line| self.wrapped(line, [&indent, &indent], style(line)));
        (self.wrapped(headline, [&label, &indent], Style::new().bold()), body.collect())
    }

    /// What could not be told, and the warnings.
    fn closing(&self, most: usize) -> String {
        let report = self.evidence.report;
        let conclusion = sentences::conclusion(report, self.trouble);
        let warnings =
            report.warnings.iter().take(most).map(|warning| format!("Warning: {warning}."));
        let rest = report.warnings.len().saturating_sub(most) as u64;
        let rest = (rest > 0).then(|| format!("--full has {} more.", counted(rest, "warning")));
        let warnings = warnings.chain(rest).map(|it| self.line(&it, Style::new().yellow()));
        conclusion.map(|it| self.line(&it, Style::new())).into_iter().chain(warnings).collect()
    }

    fn more(&self) -> String {
        if self.evidence.report.profile.ranks.is_empty() {
            return String::new();
        }
        let WorldInfo { dir, number, worlds, import, .. } = &self.evidence.model.world;
        let world = if *worlds > 1 { format!(" --world {number}") } else { String::new() };
        let dir = text::plain(&dir.to_string_lossy());
        let dir = shlex::try_quote(&dir).unwrap_or_default();
        // An import's folder may be a temporary one, and a window would have to be named again.
        let line = match import.is_some() || self.evidence.report.window.is_some() {
            true => "More: add --full for the tables, or --html FILE for a page.".into(),
            false if self.trouble.is_some() => format!("More: rankscope status {dir}{world}"),
            false => format!("More: rankscope report {dir}{world} --full"),
        };
        format!("{}\n", Style::new().dim().force_styling(self.has_colour).apply_to(line))
    }

    fn section(&self, Section { title, note, headings, rows, left_out }: &Section) -> String {
        let width =
            Term::stdout().size_checked().map_or(WIDTH, |(_, columns)| WIDTH.max(columns.into()));
        let mut text = self.line(title, Style::new().bold());
        text.extend((!note.is_empty()).then(|| self.wrapped(note, ["  "; 2], Style::new().dim())));
        text + &table::fitted(headings, rows, width) + &table::remainder(*left_out)
    }

    fn line(&self, text: &str, style: Style) -> String {
        self.wrapped(text, [""; 2], style)
    }

    /// Safe to show. It takes the indents of the first line and of the others.
    fn wrapped(&self, text: &str, [first, others]: [&str; 2], style: Style) -> String {
        let wrapping =
            textwrap::Options::new(WIDTH).initial_indent(first).subsequent_indent(others);
        let wrapping = wrapping.word_splitter(textwrap::WordSplitter::NoHyphenation);
        let text = textwrap::fill(&text::plain(text), wrapping);
        format!("{}\n", style.force_styling(self.has_colour).apply_to(text))
    }
}

fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
}
